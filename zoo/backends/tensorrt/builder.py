"""Build engines with TensorRT 10 or 11, or with TensorRT for RTX, which needs no GPU."""

import functools
import importlib
import logging
import platform
from types import ModuleType
from typing import Any

from crowdzoo.backends import gpu
from crowdzoo.backends.cache import cache_file, recall, remember
from crowdzoo.backends.tensorrt.header import EngineHeader
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.models.config import ModelConfig

SYSTEM = f"{platform.system()} {platform.machine()}"
_USUAL_SIZE = (1080, 1920)
_SMALLEST_MAX_SIDE = 2048


def choose_package(card: gpu.Card | None) -> str:
    if card and is_installed("tensorrt"):
        return "tensorrt"
    require(
        "gpu" if card else "export",
        "tensorrt" if card and not is_installed("tensorrt_rtx") else "tensorrt_rtx",
    )
    return "tensorrt_rtx"


@functools.cache
def import_package(name: str) -> tuple[ModuleType, Any]:
    """The module and its logger. TensorRT keeps the first logger that it is given."""
    try:
        trt = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise CrowdzooError(f"{name} could not be loaded: {error}") from error

    class Logger(trt.ILogger):  # type: ignore[name-defined]  # TensorRT's own writes to standard output
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                logging.getLogger(__name__).error("TensorRT: %s", message)

    return trt, Logger()


def build_engine(
    graph: bytes, config: ModelConfig, cpu_answer: dict[str, list[float]], card: gpu.Card | None
) -> bytes:
    """A strongly typed engine: its precision is the graph's, which `config.export` describes."""
    package = choose_package(card)
    trt, logger = import_package(package)
    for_this_card = card and (package == "tensorrt" or not _rtx_covers(card))
    if card and for_this_card:
        from crowdzoo.backends.cuda_memory import checked, cuda

        checked(cuda.cudaSetDevice(card.number))
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(graph):
        raise CrowdzooError(f"{package} {trt.__version__} cannot read the graph: {parser.get_error(0)}")

    form = config.export
    header = EngineHeader(
        config,
        package,
        trt.__version__,
        SYSTEM,
        card.kind if card and for_this_card else "",
        form.batch or gpu.batch_and_lanes(len(graph))[0],
        max(form.size or (config.tile, _SMALLEST_MAX_SIDE)),
        cpu_answer,
    )
    network.name = name = header.to_name()
    settings = builder.create_builder_config()
    settings.clear_flag(trt.BuilderFlag.TF32)
    if for_this_card and package == "tensorrt_rtx":
        settings.num_compute_capabilities = 1
        settings.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
    if not (form.size and form.batch):
        batches = [form.batch or 1] * 2 + [header.max_batch]
        sizes = [form.size[::-1]] * 3 if form.size else [(1, 1), _USUAL_SIZE, (header.max_side,) * 2]
        profile = builder.create_optimization_profile()
        profile.set_shape("image", *((batch, *size, 3) for batch, size in zip(batches, sizes, strict=True)))
        settings.add_optimization_profile(profile)

    timings_file = cache_file(None, ".timings", package, header.version, header.gpu)
    known = recall(timings_file) or b""
    timings = settings.create_timing_cache(known) if package == "tensorrt" else None  # RTX times nothing
    if timings is not None:  # a damaged or foreign cache only costs time
        settings.set_timing_cache(timings, ignore_mismatch=False)
    plan = builder.build_serialized_network(network, settings)
    if plan is None:
        raise CrowdzooError(
            f"{package} {trt.__version__} could not build the engine. Its reason is printed above."
        )
    if timings is not None:
        remember(timings_file, bytes(timings.serialize()))
    if name.encode() not in (content := bytes(plan)):
        raise CrowdzooError(f"{package} {trt.__version__} did not keep the model's config in the engine")
    return content


def _rtx_covers(card: gpu.Card) -> bool:
    """Whether a plan built without a GPU runs on it."""
    return card.capability in ("8.0", "8.6", "8.9") or float(card.capability) >= 12
