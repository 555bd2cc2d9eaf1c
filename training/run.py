"""A whole training run: from folders of images to a model folder."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from crowdzoo._util.records import read_record
from crowdzoo.backends.torch import TorchBackend
from crowdzoo.catalogue import PAPER_MODELS, find_model, install_folder
from crowdzoo.errors import CrowdzooError, ImageError
from crowdzoo.export.folder import (
    can_export,
    complete_folder,
    record_results,
    require_no_model,
    share_tensors,
    write_folder,
)
from crowdzoo.export.publish import check_destination, push
from crowdzoo.inputs.sources import expand
from crowdzoo.models.config import ModelConfig
from crowdzoo.models.stored import CONFIG_FILE, StoredModel
from crowdzoo.nets import CountingNetwork, build_network, load_network
from crowdzoo.predictor.model import Model, load
from crowdzoo.results.zones import ZoneInput
from crowdzoo.training import journal, naming
from crowdzoo.training.adapting import recipe_for, taught_selection, with_teachers_labels
from crowdzoo.training.calibration import FEWEST_PHOTOS, calibrate
from crowdzoo.training.cpu import keep_freed_memory
from crowdzoo.training.donors import take_shared_layers
from crowdzoo.training.evaluation import evaluate
from crowdzoo.training.identity import Identity
from crowdzoo.training.labels.dataset import Dataset, find_dataset
from crowdzoo.training.labels.masking import hidden, masked, read_masks
from crowdzoo.training.labels.selection import Selection, select
from crowdzoo.training.labels.videos import videos_as_images
from crowdzoo.training.loop import DivergedError, Loop
from crowdzoo.training.methods.base import Workplace, find_method
from crowdzoo.training.processes import Processes, join_processes
from crowdzoo.training.recipe import ModelSettings, Recipe, load_recipe, parse_override
from crowdzoo.training.record import training_record
from crowdzoo.training.sampling.samplers import build_samplers

Say = Callable[[str], object]


@dataclass(frozen=True)
class Run:
    """The options of `crowdzoo train`. `start_from` is --from, and `settings` are --set's."""

    recipe: str = ""
    """With `start_from`, it may be left out."""
    data: Sequence[Path] = ()
    unlabeled: Sequence[str] = ()
    no_people: Sequence[Path] = ()
    labeled_list: Path | None = None
    validation_list: Path | None = None
    start_from: str | Path | None = None
    minutes: float | None = None
    resume: bool = False
    out: Path | None = None
    name: str | None = None
    settings: Sequence[str] = ()
    device: str = "auto"
    push: str | None = None
    public: bool = False
    zones: ZoneInput = None


def train(run: Run, say: Say = lambda line: None) -> Path:
    """Train, and return the model folder. `say` receives each line of the report."""
    run = _completed(run)
    recipe = load_recipe(run.recipe, run.settings, adapting=run.start_from is not None)
    if run.minutes is not None and not 0 < run.minutes < 1e6:
        raise CrowdzooError(f"--minutes must be positive, not {run.minutes}")
    if run.name:
        install_folder(run.name)  # refuse a bad name before the hours of training
    if run.push:
        check_destination(run.push, public=run.public)
    folder = Path(run.out or Path("runs", run.name or recipe.name))
    keep_freed_memory()
    sources = list(expand(run.unlabeled))
    with join_processes(run.device) as processes, videos_as_images(sources) as unlabeled:
        own_say = say if processes.is_main else lambda line: None
        training = _Training(replace(run, unlabeled=unlabeled), recipe, folder, processes, own_say)
        training.carry_out(footage=[] if run.data else list(map(str, sources)))
    if run.push and processes.is_main:
        try:
            say(f"Pushed as {push(StoredModel.from_folder(folder), run.push, public=run.public)}")
        except CrowdzooError as error:
            again = f"crowdzoo push {folder} {run.push}{' --public' * run.public}"
            raise CrowdzooError(f"{error}\nThe model is safe in {folder}. Try again with: {again}") from error
    return folder


def _completed(run: Run) -> Run:
    needs_labels = run.start_from is None or run.no_people or run.labeled_list or run.validation_list
    if not run.data and (needs_labels or not run.unlabeled):
        raise CrowdzooError(
            "Give --data with labelled images. With no labels, give only --from and --unlabeled"
        )
    shaping = [setting for setting in run.settings if "network" in parse_override(setting)]
    if shaping and run.start_from is not None:
        raise CrowdzooError(f"--from keeps that model's network, so --set {shaping[0]} cannot apply")
    if run.recipe:
        return run
    if run.start_from is None:
        raise CrowdzooError(
            "Name a recipe, or a model to adapt with --from. `crowdzoo models` lists the names."
        )
    start = find_model(run.start_from)
    recipe, needed = recipe_for(start)
    out = run.out or Path("runs", run.name or f"{Path(start.config.name).name}-adapted")
    return replace(run, recipe=recipe, settings=[*needed, *run.settings], out=out)


class _Training:
    def __init__(self, run: Run, recipe: Recipe, folder: Path, processes: Processes, say: Say) -> None:
        self._run, self._recipe, self._folder, self._processes, self._say = (
            run,
            recipe,
            folder,
            processes,
            say,
        )
        self._logs = folder / journal.FOLDER
        self._checkpoint = processes.from_main(self._read_checkpoint() if processes.is_main else None)
        if self._checkpoint:
            kept = Identity(**self._checkpoint["identity"]).fixed_tables()
            self._recipe = load_recipe(
                run.recipe, run.settings, adapting=run.start_from is not None, kept=kept
            )
        self._start = find_model(run.start_from) if run.start_from is not None else None
        self._datasets = [find_dataset(Path(root)) for root in run.data]
        self._datasets += [find_dataset(Path(root), nobody=True) for root in run.no_people]
        chosen = self._select(self._datasets)
        known = [sample for dataset in self._datasets for sample in dataset.samples]
        self._masks = read_masks(run.zones, [*known, *chosen.labelled, *chosen.unlabelled])
        wanted = self._recipe.data.taught_share and self._recipe.method.get("unlabelled_weight") != 0
        if self._start and self._datasets and run.unlabeled and wanted:
            chosen = with_teachers_labels(chosen, self._masks, say)
        self._selection = self._masked(chosen) if self._masks else chosen

    def carry_out(self, footage: Sequence[str]) -> None:
        loop, start = self._build_loop(), self._start.config.name if self._start else None
        identity = Identity.of(self._recipe, self._selection, start, self._masks, footage)
        if checkpoint := self._checkpoint:
            drawn_from = checkpoint["miscounts"]
            identity = Identity(**checkpoint["identity"]).continued_as(
                identity,
                checkpoint["state"]["step"],
                loop.method.unchangeable,
                as_many_images=drawn_from is None or len(drawn_from) == len(self._selection.labelled),
            )
            loop.restore(checkpoint)
            self._say(f"Resuming after step {loop.state.step}.")
        is_main = self._processes.is_main
        written = self._processes.from_main(is_main and self._is_written(loop))
        wants_only_delivery = written and bool(self._run.name or self._run.push)
        is_spent = written and not wants_only_delivery and loop.state.step >= loop.total_steps
        if is_spent:
            self._say(f"It has no steps left. To train on, add: --set schedule.steps={2 * loop.state.step}")
        # Writing it again would drop its int8 graph and its recorded results.
        if wants_only_delivery or (
            is_spent and self._processes.from_main(is_main and self._is_current(loop, identity.changes))
        ):
            if is_main:
                self._install(self._departures(loop, identity.changes))
            return
        if written or loop.progress < 1:  # otherwise it was stopped while writing the model
            loop.limit_minutes(self._run.minutes)
        log = journal.Journal(self._logs, self._checkpoint) if is_main else None
        workplace = Workplace(self._logs, self._recipe, self._selection, is_main)
        try:
            with closing(log) if log else nullcontext(), loop.method.working_in(workplace):
                network = loop.run(
                    log, self._validate if self._selection.validation else None, asdict(identity), self._say
                )
        except DivergedError as error:
            file = self._logs / journal.CHECKPOINT_FILE
            kept = f" The last good checkpoint is {file}." if file.exists() else ""
            raise DivergedError(f"{error}{kept} Try --resume with a lower --set optimizer.rate=...") from None
        if is_main:
            self._write_model(network.cpu(), loop, identity.changes)

    def _read_checkpoint(self) -> dict[str, Any] | None:
        checkpoint = self._logs / journal.CHECKPOINT_FILE
        if checkpoint.exists():
            if not self._run.resume:
                raise CrowdzooError(
                    f"{self._folder} holds a run. Add --resume to go on, or choose another --out."
                )
            return journal.read_checkpoint(checkpoint)
        require_no_model(self._folder)
        return None

    def _is_written(self, loop: Loop) -> bool:
        """Whether the run has ended, and its model is whole."""
        if loop.progress < 1 or not (self._folder / CONFIG_FILE).exists():
            return False
        config = StoredModel.from_folder(self._folder).config
        return config.training.get("steps") == loop.state.step and bool(
            config.results or not self._selection.validation
        )

    def _is_current(self, loop: Loop, changes: list[str]) -> bool:
        """Whether the written model has today's settings, and every file that can be made here."""
        model = StoredModel.from_folder(self._folder)
        record = model.config.training
        try:  # reading gives a setting that is newer than the model its default
            written = read_record(ModelSettings, record["recipe"]["model"], CONFIG_FILE)
        except CrowdzooError:
            return False
        is_same = asdict(written) == self._record(loop)["recipe"]["model"] and record["changes"] == changes
        return is_same and bool(model.onnx or not can_export())

    def _record(self, loop: Loop) -> dict[str, Any]:
        return training_record(self._recipe, self._selection, loop, self._processes, self._start)

    def _select(self, datasets: list[Dataset]) -> Selection:
        run, recipe = self._run, self._recipe
        if self._start and not datasets:
            return taught_selection(run.unlabeled, self._say)
        selection = select(
            datasets,
            recipe.data,
            recipe.schedule.seed,
            unlabelled=run.unlabeled,
            labelled_list=run.labeled_list,
            validation_list=run.validation_list,
        )
        for line in [*(line for dataset in datasets for line in dataset.describe()), *selection.describe()]:
            self._say(line)
        for sample in selection.validation:
            sample.open().pixels(0.125)  # a damaged one should stop the run now, not at the first validation
        return selection

    def _masked(self, selection: Selection) -> Selection:
        """Validation images stay as a camera gives them, and are scored as `eval` does."""
        selection = replace(
            selection,
            labelled=hidden(masked(selection.labelled, self._masks)),
            unlabelled=hidden(masked(selection.unlabelled, self._masks)),
            validation=masked(selection.validation, self._masks),
        )
        trained_on = [*selection.labelled, *selection.unlabelled]
        self._say(f"Masks hide a part of {sum(bool(sample.masks) for sample in trained_on)} training images.")
        return selection

    def _build_loop(self) -> Loop:
        recipe, selection, processes = self._recipe, self._selection, self._processes
        torch.manual_seed(recipe.schedule.seed)
        method = find_method(recipe.method)(recipe.method, self._make_network)
        self._logs.mkdir(parents=True, exist_ok=True)
        if not method.uses_unlabelled:
            selection = replace(selection, unlabelled=[])
        samplers = build_samplers(selection, recipe, processes.device, self._logs, processes.count)
        return Loop(
            recipe, method, *samplers, processes, len(self._selection.unlabelled or selection.labelled)
        )

    def _make_network(self) -> CountingNetwork:
        if self._start and self._checkpoint and self._checkpoint["architecture"]:
            return build_network(self._checkpoint["architecture"])
        if self._start:
            return load_network(self._start)
        model = self._recipe.model
        network = build_network(self._recipe.network, imagenet=model.imagenet and not self._checkpoint)
        if self._checkpoint or not model.shared_layers_from:
            return network
        take_shared_layers(network, model.shared_layers_from)
        return network

    def _config(self, network: CountingNetwork) -> ModelConfig:
        model, run = self._recipe.model, self._run
        name = run.name or (self._folder.resolve().name if run.out else self._recipe.name)
        config = network.config(name, resolution=model.resolution, tile=model.tile, decoding=model.decoding)
        if self._start is None:
            return replace(config, description=model.description, terms=model.terms)
        start = self._start.config
        terms = start.terms if model.terms in start.terms else f"{start.terms} {model.terms}"
        # The tile size follows from the network's appetite for memory, which is the starting model's.
        decoding = replace(start.decoding, brightening=None)  # it has now seen the frames as they are
        return replace(
            config,
            tile=start.tile,
            decoding=decoding,
            description=f"{start.name}, trained further.",
            terms=terms,
        )

    def _validate(self, network: CountingNetwork) -> dict[str, Any]:
        model = Model(self._config(network), TorchBackend(network, str(self._processes.device)))
        try:
            return evaluate(model, self._selection.validation).overall
        except ImageError as error:
            raise DivergedError(f"Training diverged: {error.reason}.") from error

    def _write_model(self, network: CountingNetwork, loop: Loop, changes: list[str]) -> None:
        if (donor := self._recipe.model).donor_share and donor.shared_layers_from and not self._start:
            take_shared_layers(network, donor.shared_layers_from, donor.donor_share)
        config = replace(self._config(network), training=self._record(loop) | {"changes": changes})
        departures = self._departures(loop, changes)
        if departures:
            config = replace(config, description=f"The recipe {self._recipe.name}, but {departures}.")
        model = write_folder(self._folder, network, config, storage=self._recipe.model.storage)
        validation = self._selection.validation
        if can_export():
            self._say("Exporting to ONNX and checking the export.")
            model = complete_folder(
                model, [(s.open(), None if len(s.ignored) else len(s.heads)) for s in hidden(validation)]
            )
            if self._recipe.model.storage == "int8":
                share_tensors(model)
        else:
            self._say(f"ONNX is not installed. Finish elsewhere with: crowdzoo export --model {self._folder}")
        if validation:
            self._report_errors(model)
        else:
            self._say("No labels were held out, so its error is unknown and its counts have no range.")
        self._install(departures)

    def _report_errors(self, model: StoredModel) -> None:
        validation = self._selection.validation
        start = self._start.config.calibration if self._start else None
        counter = load(self._folder)
        after = evaluate(counter, validation)
        calibration = calibrate(counter, [s for s in hidden(validation) if s.can_be_scored], start)
        if calibration is None:
            self._say(f"Its counts will have no range: that takes {FEWEST_PHOTOS} held-out images.")
        model = replace(model, config=replace(model.config, calibration=calibration))
        record_results(model, {f"{group} validation": figures for group, figures in after.groups.items()})
        report = f"{after.overall['mae']:.2f}"
        if self._start:
            before = evaluate(load(self._run.start_from), validation)
            report = f"{before.overall['mae']:.2f} before, {report} after"
        self._say(f"MAE on {len(validation)} held-out images: {report}.")

    def _departures(self, loop: Loop, changes: list[str]) -> str:
        if self._recipe.name not in PAPER_MODELS:
            return ""
        found = naming.departures(self._recipe, self._datasets, self._selection)
        if self._start:
            found.append(f"starting from {self._start.config.name}")
        if self._masks:
            found.append("with masks")
        if changes:
            found.append("with settings changed on resuming")
        if loop.state.step < loop.total_steps:
            found.append(f"cut short at step {loop.state.step} of {loop.total_steps}")
        return "; ".join(found)

    def _install(self, departures: str) -> None:
        name, recipe = self._run.name, self._recipe.name
        if departures and not name:
            self._say(f"Not installed as {recipe}, because this run was {departures}.")
            self._say(f"To install it all the same, repeat the command with: --resume --name {recipe}")
        elif recipe in PAPER_MODELS:
            name = name or recipe
        if name and (earlier := naming.install(self._folder, name)):
            self._say(f"The model that had this name is now in {earlier}")
        self._say(f"Count with it: crowdzoo predict PHOTO --model {name or self._folder}")
