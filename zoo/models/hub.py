"""Models on the Hugging Face Hub. Only JSON, ONNX and safetensors files are fetched, and none holds code."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from crowdzoo.errors import CrowdzooError
from crowdzoo.models.config import ModelConfig
from crowdzoo.models.stored import CONFIG_FILE, StoredModel

_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN."


def client() -> huggingface_hub.HfApi:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub.HfApi(library_name="crowdzoo")


def open_repository(address: str) -> StoredModel:
    """`owner/repo[@revision]`. This gets the config; each other file comes when a backend asks for it."""
    repository, _, revision = address.partition("@")
    name = f"hf:{address}"
    if repository.count("/") != 1:
        raise CrowdzooError(f"Write {name} as hf:OWNER/REPO or hf:OWNER/REPO@REVISION")

    def download(file: str, revision: str | None) -> Path | None:
        with naming_failures(f"Could not get {file} of {name}"):
            try:
                return Path(client().hf_hub_download(repository, file, revision=revision))
            except errors.RemoteEntryNotFoundError:
                return None

    if (config := download(CONFIG_FILE, revision or None)) is None:
        raise CrowdzooError(f"{name} is not a crowdzoo model: it has no {CONFIG_FILE}")
    commit = config.parent.name  # so that a push in the meantime cannot mix two versions

    @functools.cache
    def locate(file: str) -> Path | None:
        cached = huggingface_hub.try_to_load_from_cache(repository, file, revision=commit)
        if cached is None:
            try:
                return download(file, commit)
            except CrowdzooError as error:
                earlier = [
                    f"hf:{repository}@{other.parent.name}" for other in config.parents[1].glob(f"*/{file}")
                ]
                raise CrowdzooError(
                    f"{error}. The cache has {' and '.join(earlier)}" if earlier else str(error)
                ) from error
        return Path(cached) if isinstance(cached, str) else None  # otherwise, known to be absent

    return StoredModel(name, ModelConfig.from_json(config.read_bytes(), f"{name}'s {CONFIG_FILE}"), locate)


@contextmanager
def naming_failures(attempt: str) -> Iterator[None]:
    try:
        yield
    except CrowdzooError:
        raise
    except Exception as error:  # the client's and its HTTP library's errors share no base
        raise CrowdzooError(f"{attempt}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, errors.GatedRepoError):
        return f"the repository is gated. Accept its terms on its page. {_LOG_IN}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"there is no such repository, or it is private and your token cannot read it. {_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "there is no such revision"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "the Hub cannot be reached, and the file is not in the cache"
    if isinstance(error, errors.LocalTokenNotFoundError):
        return f"you have no token. {_LOG_IN}"
    if isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403):
        return f"the Hub refused your token. Pushing needs one that may write to that namespace. {_LOG_IN}"
    return " ".join(str(error).split())[:300] or type(error).__name__
