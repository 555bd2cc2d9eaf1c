"""The part of the Hub's HTTP API that `huggingface_hub` uses to push and pull, kept in memory on loopback."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_right"


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files, self.downloads, self.agents = {}, {}, [], set()
        self.user, self.may_write = {"name": "owner"}, True
        self.cut = self.refuse_commits = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def files(self, repository):
        return list(self.repositories[repository]["commits"].values())[-1]


class Handler(BaseHTTPRequestHandler):
    ROUTES = (
        (r"/api/whoami-v2", "whoami"),
        (r"/api/validate-yaml", "validate"),
        (r"/api/repos/create", "create"),
        (r"/api/models/(\w+/[\w-]+)/auth-check/write", "check"),
        (r"/api/models/(\w+/[\w-]+)/preupload/main", "preupload"),
        (r"/api/models/(\w+/[\w-]+)/commit/main", "commit"),
        (r"/api/models/(\w+/[\w-]+)(?:/revision/main)?", "info"),
        (r"/(\w+/[\w-]+)\.git/info/lfs/objects/batch", "batch"),
        (r"/upload/(\w+)", "upload"),
        (r"/(\w+/[\w-]+)/resolve/([^/]+)/(.+)", "resolve"),
    )

    def route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        self.server.agents.add(self.headers.get("User-Agent"))
        for pattern, name in self.ROUTES:
            if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                if not self.known and name not in ("resolve", "upload"):
                    return self.answer({"error": "Invalid credentials in Authorization header"}, 401)
                return getattr(self, name)(*match.groups())
        return self.answer({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def answer(self, content, status=200, cut=False, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(content)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if cut else content)

    def whoami(self):
        self.answer(self.server.user)

    def check(self, name):
        self.answer({}, 200 if self.server.may_write else 403)

    def validate(self):
        import yaml

        assert yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])["library_name"]
        self.answer({})

    def create(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        if request["organization"] != "owner":
            return self.answer({"error": "You don't have the rights to create a model there"}, 403)
        status = 409 if name in self.server.repositories else 200
        private = request.get("visibility") == "private" or request.get("private", False)
        self.server.repositories.setdefault(name, {"private": private, "commits": {"0" * 40: {}}})
        return self.answer({"url": f"{self.server.url}/{name}"}, status)

    def info(self, name):
        if not (repository := self.server.repositories.get(name)):
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        siblings = [{"rfilename": file} for file in self.server.files(name)]
        sha = list(repository["commits"])[-1]
        return self.answer({"id": name, "sha": sha, "private": repository["private"], "siblings": siblings})

    def preupload(self, name):
        modes = {f["path"]: "lfs" if f["size"] > 10**5 else "regular" for f in json.loads(self.body)["files"]}
        self.answer(
            {"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]}
        )

    def batch(self, name):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/upload/{item['oid']}"}}
        self.answer({"transfer": "basic", "objects": objects})

    def upload(self, oid):
        assert hashlib.sha256(self.body).hexdigest() == oid
        self.server.large_files[oid] = self.body
        self.answer({})

    def commit(self, name):
        if self.server.refuse_commits:
            return self.answer({"error": "Storage limit reached"}, 400)
        files, commits = dict(self.server.files(name)), self.server.repositories[name]["commits"]
        for line in map(json.loads, self.body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        commits[sha := f"{len(commits):040x}"] = files
        return self.answer({"commitOid": sha, "commitUrl": f"{self.server.url}/{name}/commit/{sha}"})

    def resolve(self, name, revision, file):
        repository = self.server.repositories.get(name)
        if not repository or (repository["private"] and not self.known):
            return self.answer({}, 401, X_Error_Code="RepoNotFound")
        sha = list(repository["commits"])[-1] if revision == "main" else revision
        if sha not in repository["commits"]:
            return self.answer({}, 404, X_Error_Code="RevisionNotFound")
        if (content := repository["commits"][sha].get(file)) is None:
            return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        if self.command == "GET":
            self.server.downloads.append(file)
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        headers = {"X_Repo_Commit": sha, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        return self.answer(
            content[start:], 206 if start else 200, self.server.cut and file != "config.json", **headers
        )

    def log_message(self, *arguments):
        pass
