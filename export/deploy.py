"""`crowdzoo export`: files for production, each run against its source before it is written."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from crowdzoo._util.files import create_new, write_atomically
from crowdzoo.backends import gpu, open_backend
from crowdzoo.backends.half import convert_to_half, read_graph
from crowdzoo.backends.probe import probe, require_agreement
from crowdzoo.catalogue import is_bundled
from crowdzoo.errors import CrowdzooError
from crowdzoo.export import checks
from crowdzoo.export.checks import CountedPictures
from crowdzoo.export.folder import add_int8, complete_folder, write_checked_onnx
from crowdzoo.export.graph import fix_shape, with_config
from crowdzoo.export.quantize import quantize
from crowdzoo.models.config import ExportedPrecision, ExportForm, ModelConfig
from crowdzoo.models.stored import StoredModel
from crowdzoo.predictor.model import Model

Say = Callable[[str], object]


def export_model(
    model: StoredModel,
    out: Path | None = None,
    *,
    precision: ExportedPrecision | None = None,
    pictures: CountedPictures = (),
    size: tuple[int, int] | None = None,
    batch: int | None = None,
    trt: bool = False,
    say: Say = lambda line: None,
) -> list[Path]:
    """Write NAME.onnx in `out`, and with `trt` NAME.engine. `size` is width and height.

    With no `out`, a folder of your own gets the ONNX file that it lacks, or the int8 one, instead.
    """
    model.require_weights()
    if precision == "int8" and not pictures:
        raise CrowdzooError("int8 is calibrated on images like those that you will count. Add --data DIR")
    try:
        form = ExportForm(precision or "fp32", size or (), batch or 0)
    except ValueError as error:
        raise CrowdzooError(str(error)) from error
    in_place = out is None and model.folder and not is_bundled(model) and not (trt or size or batch)
    if in_place and model.onnx is None:
        model = complete_folder(model, pictures)
        if form.precision == "fp32":
            return [model.require_onnx()]
    in_place = in_place and form.precision == "int8"
    (folder := model.require_folder() if in_place else out or Path()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder) as scratch:
        source = Path(scratch, "source.onnx")
        config = write_checked_onnx(model, source, pictures if form.precision == "fp32" else ())
        exporter = _Exporter(StoredModel.from_onnx(source, config), pictures, symmetric=trt, say=say)
        made = [exporter.write_onnx(form)]
        if in_place:
            return [add_int8(model, made[0])]
        if trt:
            if precision is None and "fp16" in config.precisions:
                form = replace(form, precision="fp16")
            made.append(
                exporter.write_engine(made[0] if made[0].config.export == form else exporter.write_onnx(form))
            )
        files = [file.engine or file.require_onnx(file.config.export.precision) for file in made]
        return [
            file.replace(create_new(folder, _stem(own.config), file.suffix))
            for file, own in zip(files, made, strict=True)
        ]


class _Exporter:
    """Writes beside its source, which is the checked float32 graph."""

    def __init__(self, source: StoredModel, pictures: CountedPictures, *, symmetric: bool, say: Say) -> None:
        self._source, self._pictures, self._symmetric, self._say = source, pictures, symmetric, say
        self._file = source.require_onnx()

    @cached_property
    def _exact(self) -> Model:
        """Loading takes seconds for a large network, and a plain float32 export compares nothing with it."""
        return Model(self._source.config, open_backend(self._source, "auto", "cpu", "fp32"))

    def write_onnx(self, form: ExportForm) -> StoredModel:
        if form == ExportForm():
            return self._source
        config = replace(self._source.config, export=ExportForm(form.precision))
        if form.precision == "fp32":
            graph = onnx.load(self._file, load_external_data=False)
        else:
            graph = self._reduced(form.precision)
            has_scan = any(node.op_type == "Loop" for node in graph.graph.node)
            mixes = form.precision == "int8" and "bf16" in config.precisions and not has_scan
            config = replace(config, int8_with_bf16=mixes)
            figures = checks.check_drift(self._exact, self._write(graph, config), self._pictures)
            self._say(f"{form.precision}: {checks.describe_drift(figures)}")
            config = replace(config, precision_check=config.precision_check | {form.precision: figures})
        if form.size:
            config = replace(
                config, resolution="native", tile=max(config.tile, *(side + 32 for side in form.size))
            )
        fix_shape(graph, form)
        written = self._write(graph, replace(config, export=form))
        if form.size or form.batch:
            expected = probe(self._exact.backend, written.config)
            require_agreement(open_backend(written, "auto", "cpu", form.precision), written.config, expected)
        return written

    def write_engine(self, graph: StoredModel) -> StoredModel:
        from crowdzoo.backends import tensorrt

        config, card = graph.config, gpu.find() if gpu.is_present() else None
        self._say(f"Building a TensorRT engine in {config.export.precision}.")
        content, answer = (
            graph.require_onnx(config.export.precision).read_bytes(),
            probe(self._exact.backend, config),
        )
        file = self._file.with_suffix(".engine")
        write_atomically(file, tensorrt.build_engine(content, config, answer, card))
        header = tensorrt.read_header(file)
        if card:
            tensorrt.open_engine(file, card)
            self._say("The engine was run, and agrees with the CPU.")
        else:
            self._say(
                f"The engine was built with {header.package}, but has not been run: "
                "this machine has no NVIDIA GPU."
            )
            self._say("crowdzoo compares it with the CPU's answer when it is loaded.")
        return StoredModel.from_engine(file, header.config)

    def _reduced(self, precision: str) -> onnx.ModelProto:
        graph = read_graph(self._file)
        if precision == "fp16":
            convert_to_half(graph)
        else:
            quantize(graph, self._source.config, self._pictures, symmetric=self._symmetric)
        return graph

    def _write(self, graph: onnx.ModelProto, config: ModelConfig) -> StoredModel:
        file = self._file.with_name(f"{config.export.precision}.onnx")
        write_atomically(file, with_config(graph, config))
        return StoredModel.from_onnx(file, config)


def _stem(config: ModelConfig) -> str:
    form = config.export
    parts = [
        Path(config.name).name or "model",
        form.precision != "fp32" and form.precision,
        "x".join(map(str, form.size)),
        form.batch and f"batch{form.batch}",
    ]
    return "-".join(str(part) for part in parts if part)
