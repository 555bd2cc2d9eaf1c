"""Push models to the Hugging Face Hub."""

from collections.abc import Iterator
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, errors

from crowdzoo.backends.base import standing_alone
from crowdzoo.catalogue import PAPER_MODELS, list_models
from crowdzoo.errors import CrowdzooError
from crowdzoo.export.card import write_card
from crowdzoo.models import hub
from crowdzoo.models.stored import CARD_FILE, MODEL_FILES, ONNX_FILE, StoredModel


def check_destination(repository: str, *, public: bool = False) -> None:
    """Refuse a token that may not write there, and a repository whose visibility is not the one asked for."""
    if repository.count("/") != 1 or repository.startswith("hf:"):
        raise CrowdzooError(f"Write the repository as OWNER/REPO, not {repository}")
    api = hub.client()
    with hub.naming_failures(f"Could not push to {repository}"):
        user = api.whoami()
        namespace = repository.partition("/")[0].lower()
        obstacle = _obstacle(user, namespace)
        try:
            is_public = not api.model_info(repository).private
        except errors.RepositoryNotFoundError:
            if obstacle:
                raise CrowdzooError(f"Cannot create {repository}: {obstacle}") from None
            return
        if obstacle or namespace != user["name"].lower():  # rights may be given for one repository
            api.auth_check(repository, write=True)
    if is_public and not public:
        raise CrowdzooError(f"{repository} is public. Add --public to push to it, or choose another name.")
    if public and not is_public:
        raise CrowdzooError(f"{repository} is private. Make it public in its settings, or drop --public.")


def _obstacle(user: dict[str, Any], namespace: str) -> str | None:
    """Why the token cannot create a repository there. The Hub has no way to ask that without creating one."""
    roles = {user["name"]: "write"} | {
        group["name"]: group.get("roleInOrg") for group in user.get("orgs", ())
    }
    name = next((name for name in roles if name.lower() == namespace), None)
    if name is None:
        return f"your token is for {', '.join(roles)}"
    if roles[name] == "read":
        return f"you may only read in {name}"
    token = user.get("auth", {}).get("accessToken", {})
    granted = (
        permission
        for scope in token.get("fineGrained", {}).get("scoped", ())
        if scope["entity"].get("name") == name
        for permission in scope["permissions"]
    )
    may_write = any(
        permission.startswith("repo.") and permission.endswith(".write") for permission in granted
    )
    if token.get("role") == "read" or (token.get("role") == "fineGrained" and not may_write):
        return f"your token is read-only for {name}. Log in with one that may write there"
    return None


def push(model: StoredModel, repository: str, *, public: bool = False) -> str:
    """Upload the model's files and a fresh card in one commit. Returns the `--model` that names it."""
    model.require_folder()
    check_destination(repository, public=public)
    card = write_card(model.config, f"hf:{repository}").encode(errors="backslashreplace")
    contents = {name: card if name == CARD_FILE else model.locate(name) for name in MODEL_FILES}
    if model.onnx:  # the Hub's cache keeps each file under another name
        contents[ONNX_FILE] = standing_alone(model.onnx)
    api = hub.client()
    with hub.naming_failures(f"Could not push to {repository}"):
        api.create_repo(repository, private=not public, exist_ok=True)
        there = {file.rfilename for file in api.model_info(repository).siblings or ()}
        # A graph left from earlier weights would be run in place of these.
        changes = [
            CommitOperationAdd(name, content) if content else CommitOperationDelete(name)
            for name, content in contents.items()
            if content or name in there
        ]
        commit = api.create_commit(repository, changes, commit_message=f"Add {model.config.name}")
    return f"hf:{repository}@{commit.oid}"


def push_zoo(namespace: str, *, public: bool = False) -> Iterator[str]:
    """Each bundled model and each paper's model that has weights. Models under your own names stay home."""
    entries = [e for e in list_models() if e.folder and (e.status == "bundled" or e.name in PAPER_MODELS)]
    for entry in entries:
        check_destination(f"{namespace}/{entry.name}", public=public)
    for entry in entries:
        assert entry.folder
        yield push(StoredModel.from_folder(entry.folder), f"{namespace}/{entry.name}", public=public)
