"""TensorRT: a user's engine file, or an engine that is built from a model's graph and cached."""

import logging
from dataclasses import replace
from pathlib import Path

from crowdzoo._util.files import write_atomically
from crowdzoo.backends import gpu
from crowdzoo.backends.base import Backend, FixedShape, choose_precision
from crowdzoo.backends.cache import cache_file
from crowdzoo.backends.probe import probe, require_agreement
from crowdzoo.backends.runtimes import open_on_cpu
from crowdzoo.backends.tensorrt.builder import SYSTEM, build_engine, choose_package, import_package
from crowdzoo.backends.tensorrt.header import EngineHeader, read_header
from crowdzoo.errors import CrowdzooError, is_installed, require
from crowdzoo.models.stored import StoredModel


def open_model(model: StoredModel, device: str, precision: str) -> Backend:
    card = gpu.find(device)
    precision = choose_precision(model, precision, ["fp32"] if model.engine else ["fp16", "fp32"], "TensorRT")
    return open_engine(model.engine or cached_engine(model, precision, card), card)


def open_engine(file: Path, card: gpu.Card) -> Backend:
    """It must answer the probe picture as the CPU did. That also serves to warm it up."""
    header = read_header(file)
    require_fit(header, card, file)
    require("gpu", "cuda")
    from crowdzoo.backends.tensorrt.runner import TensorRtBackend

    backend: Backend = TensorRtBackend(file.read_bytes(), header, card)
    require_agreement(FixedShape(backend, header.config.export.batch or 1), header.config, header.cpu_answer)
    return backend


def require_fit(header: EngineHeader, card: gpu.Card, file: Path) -> None:
    version = import_package(header.package)[0].__version__ if is_installed(header.package) else None
    for built, here in (
        (
            f"{header.package} {header.version}",
            f"{header.package} {version}" if version else f"no {header.package}",
        ),
        (header.system, SYSTEM),
        (header.gpu or card.kind, card.kind),
    ):
        if built != here:
            raise CrowdzooError(
                f"{file} was built for {built}, and this machine has {here}. "
                "Pass the ONNX file instead, or build an engine here with crowdzoo export --trt."
            )


def cached_engine(model: StoredModel, precision: str, card: gpu.Card) -> Path:
    """Its name follows from all that an engine is tied to, so a change of GPU or version builds a new one."""
    require("gpu", "onnx")
    from crowdzoo.backends.half import graph_for_gpu, read_graph

    source, package = model.require_onnx(precision), choose_package(card)
    version = import_package(package)[0].__version__
    file = cache_file(source, ".engine", precision, package, version, SYSTEM, card.kind, model.config.tile)
    if file.is_file() and cache_file(file, ".whole").exists():
        return file
    if precision == "int8" and any(t.data_type == t.UINT8 for t in read_graph(source).graph.initializer):
        raise CrowdzooError(f"{model.name} has the int8 form for CPUs. For a GPU, export it again with --trt")
    logging.getLogger(__name__).warning(
        "Building a TensorRT engine for %s. This happens once, and can take minutes.", model.config.name
    )
    on_cpu = open_on_cpu(model, "auto", model.config.export.precision)
    config = replace(model.config, export=replace(model.config.export, precision=precision))  # type: ignore[arg-type]
    plan = build_engine(graph_for_gpu(source, precision), config, probe(on_cpu, config), card)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, plan)
        cache_file(file, ".whole").touch()  # named by the content, so that damage shows
    except OSError as error:
        raise CrowdzooError(
            f"Could not keep the engine in {file.parent}: {error.strerror}. Set CROWDZOO_HOME."
        ) from error
    return file
