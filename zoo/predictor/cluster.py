"""Count an archive on Ray Data, through the same predictor, for the same rows in the same order."""

import json
import logging
import os
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from crowdzoo.backends import gpu_is_wanted
from crowdzoo.errors import CrowdzooError, ImageError, require
from crowdzoo.inputs.addresses import Camera
from crowdzoo.inputs.sources import expand, is_stream
from crowdzoo.predictor.model import load

_FILES_PER_BLOCK = 32
_ROWS_PER_ANSWER = 256
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too
# Even with usage reports off, a starting cluster asks the clouds' metadata services which one it is on.
_NO_PLAIN_HTTP = {"http_proxy": "none://none", "no_proxy": "localhost,127.0.0.1"}


def count_on_ray(
    sources: Sequence[Any], loading: dict[str, Any], streaming: dict[str, Any]
) -> Generator[dict[str, Any] | ImageError]:
    """Each result's `to_dict()`. `loading` and `streaming` are the options of `load` and of `Model.stream`.

    It joins the cluster in RAY_ADDRESS, or else starts one here. Every node must see the same paths.
    """
    require("ray", "ray", "pyarrow")
    joining = bool(os.environ.get("RAY_ADDRESS"))
    with _environment(_QUIET if joining else _QUIET | _LOOPBACK):
        import ray.data

    found = list(expand(sources))
    if any(isinstance(source, Camera) for source in found):
        raise CrowdzooError("--ray counts files, not cameras")
    items = [
        {"source": json.dumps([item.source, item.reason] if isinstance(item, ImageError) else item)}
        for item in found
    ]
    ours = not ray.is_initialized()
    try:
        with redirect_stdout(sys.stderr):
            if ours and joining:
                ray.init(logging_level=logging.ERROR, log_to_driver=False)
            elif ours:
                with _environment(_QUIET | _LOOPBACK | _NO_PLAIN_HTTP):
                    ray.init(
                        "local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False
                    )
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order, context.enable_progress_bars = True, False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            videos = sum(map(is_stream, found))
            blocks = min(len(items), max(len(items) // _FILES_PER_BLOCK, videos, 8))
            workers, resources = _workers(
                ray.nodes(), *(loading.get(key, "auto") for key in ("backend", "device"))
            )
            answers = ray.data.from_items(items, override_num_blocks=blocks).map_batches(
                _Counter,
                fn_constructor_args=(
                    str(Path.cwd()),
                    {} if joining else _current(_NO_PLAIN_HTTP),
                    loading,
                    streaming,
                ),
                batch_size=None,
                compute=ray.data.ActorPoolStrategy(size=min(workers, blocks)),
                **resources,
            )
        for answer in answers.iter_rows():
            row = json.loads(answer["row"])
            if isinstance(row, str):
                raise CrowdzooError(f"A Ray worker failed: {row}")
            yield ImageError(*row) if isinstance(row, list) else row
    except (ray.exceptions.RayError, ConnectionError) as error:
        raise CrowdzooError(f"Ray failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        if ours:
            ray.shutdown()


def _workers(nodes: list[dict[str, Any]], backend: str, device: str) -> tuple[int, dict[str, Any]]:
    """One for each GPU, or else one for each machine, since a CPU backend uses all of its cores."""
    resources = [node["Resources"] for node in nodes if node["Alive"]]
    gpus = int(sum(node.get("GPU", 0) for node in resources))
    if device.startswith("cuda") and not gpus:
        raise CrowdzooError(f"Cannot use {device}: the Ray cluster has no GPU")
    if device.startswith("cuda") or (gpus and device == "auto" and gpu_is_wanted(backend)):
        return gpus, {"num_gpus": 1}
    cores = [node["CPU"] for node in resources if node.get("CPU")] or [1]
    return len(cores), {"num_cpus": min(cores)}


class _Counter:
    """A row is JSON: a result's object, an unreadable input's [source, reason], or a fatal error's text."""

    def __init__(
        self,
        folder: str,
        environment: dict[str, str | None],
        loading: dict[str, Any],
        streaming: dict[str, Any],
    ) -> None:
        _set(environment)
        self._folder, self._loading, self._streaming, self._model = folder, loading, streaming, None

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, list[str]]]:
        rows: list[Any] = []
        sources = [
            ImageError(*item) if isinstance(item, list) else item for item in map(json.loads, batch["source"])
        ]
        try:
            if Path(self._folder).is_dir():  # so that relative paths mean, and are written, the same
                os.chdir(self._folder)
            model: Any = self._model or load(**self._loading)
            self._model = model
            for result in model.stream(
                sources, on_error=lambda error: rows.append(error.args), **self._streaming
            ):
                if result.feed and result.feed.live:
                    raise CrowdzooError(f"{result.source} is a camera, and --ray counts files")
                rows.append(result.to_dict())
                if len(rows) >= _ROWS_PER_ANSWER:
                    yield {"row": list(map(json.dumps, rows))}
                    rows.clear()
        except CrowdzooError as error:
            rows.append(str(error))
        if rows:
            yield {"row": list(map(json.dumps, rows))}


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = _current(changes)
    _set(changes)
    try:
        yield
    finally:
        _set(before)


def _current(names: Iterable[str]) -> dict[str, str | None]:
    return {name: os.environ.get(name) for name in names}


def _set(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
