"""`sr plugin check`, and the same checks as a pytest class."""

import functools
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import awkward as ak
import numpy as np

from scouting_sr.core._util.progress import log, progress
from scouting_sr.core.commands.apply import apply
from scouting_sr.core.commands.load import load
from scouting_sr.core.commands.plugin_tools import checks
from scouting_sr.core.commands.prepare import prepare
from scouting_sr.core.commands.simulate import simulate
from scouting_sr.core.commands.train import open_dataset, train
from scouting_sr.core.dataset.plan import supported_targets
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.tables import OBJECTS, Batch, Events
from scouting_sr.core.io.files import open_file
from scouting_sr.core.io.layouts.binder import branches_read
from scouting_sr.core.io.layouts.catalogue import LayoutCatalogue
from scouting_sr.core.io.output.writers import ParquetWriter
from scouting_sr.core.model.bound import ModelBinder
from scouting_sr.core.model.fixed import FixedModel
from scouting_sr.core.model.friends.reader import read_with_friend
from scouting_sr.core.model.model import Model
from scouting_sr.core.simulation.sample import layout_of

EVENTS, EPOCHS = 3000, 10
_EVENTS_IN_MEMORY = 500


@dataclass(frozen=True)
class CheckResult:
    name: str
    rule: str
    passed: bool
    detail: str


class Trial:
    """A plugin's simulated file, dataset and model, each made when first needed. A check raises if it fails."""

    def __init__(self, declaration: ObjectType, plugins: Sequence[str | Path]) -> None:
        self._declaration, self._plugins = declaration, plugins
        self._scratch = tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name)

    def close(self) -> None:
        self._scratch.cleanup()

    def declaration(self) -> None:
        """The declaration survives being stored, and its simulator and layout give valid fields."""
        checks.check_stored(self._declaration)
        faults = {
            key: tally.invalid
            for key, tally in open_dataset(self._run).manifest.cut_flow.fields.items()
            if tally.invalid
        }
        origin = open_dataset(self._run).manifest.origin
        absent = [
            name
            for name, found in supported_targets(self._declaration, origin.online, origin.truth).items()
            if not found
        ]
        checks.require(not absent, f"The simulator or its layout does not give these targets on both sides: {absent}.")
        checks.require(not faults, f"The simulator gives values outside the declared ranges: {faults}.")

    def inverses(self) -> None:
        """Each residual transform inverts."""
        checks.check_inverses(self._declaration, self._pairs(self._run))

    def no_leak(self) -> None:
        """No input changes when the offline side is scrambled."""
        truth = open_dataset(self._run).manifest.origin.truth
        offline = branches_read(
            truth.replace(tables={name: table for name, table in truth.tables.items() if name != "event"})
        )
        spared = branches_read(open_dataset(self._run).manifest.origin.online) - offline
        prefixes = tuple({branch.partition("_")[0] + "_" for branch in offline})
        with open_file(str(self._file)) as file, ParquetWriter(self._folder / "scrambled.parquet") as writer:
            source = file.source(None)
            for chunk in source.chunks(source.branches, EVENTS):
                writer.write_columns(
                    checks.scrambled(chunk, {name for name in source.branches if name.startswith(prefixes)} - spared)
                )
        checks.check_same_inputs(
            self._pairs(self._run), self._pairs(self._prepare("scrambled", self._folder / "scrambled.parquet"))
        )

    def order(self) -> None:
        """Predictions ignore the order of the particles."""
        checks.check_order(self._model, self._events)

    def companions(self) -> None:
        """Predictions ignore the other objects in the batch."""
        checks.check_companions(self._model, self._pairs(self._run))

    def empty(self) -> None:
        """Empty events and empty clouds work."""
        checks.check_empty(self._model, self._events)

    def learns(self) -> None:
        """A short training beats no correction."""
        checks.check_learns(self._model)

    def routes(self) -> str | None:
        """The saved model, its friend tree and its ONNX graph agree."""
        model, pairs = self._model, self._pairs(self._run)
        (outcome,) = apply(self._file, self._run, self._folder / "friends", device="cpu", plugins=self._plugins)
        friend, prefix = read_with_friend(self._file, outcome.output, []), self._declaration.output_name
        rows = (pairs.meta["entry"],) if self._declaration.one_per_event else (pairs.meta["entry"], pairs.meta["row"])
        if self._declaration.finalise is None:
            written = {name: np.asarray(friend[f"{prefix}_{name}"][rows]) for name in model.predictor.outputs}
            cause = "whether they come from the dataset or from apply"
            checks.same_outputs(model, written, model.predict(pairs), cause)
        else:
            found = model.correct_events(self._events)[OBJECTS]
            written = {
                name: np.asarray(ak.ravel(friend[f"{prefix}_{name}"][:_EVENTS_IN_MEMORY])) for name in found.columns
            }
            checks.same_written(written, found.columns, "how the events are cut into chunks")
        return checks.check_export(model)

    @functools.cached_property
    def _file(self) -> Path:
        return simulate(
            self._declaration, self._folder / "events.root", events=EVENTS, plugins=self._plugins, overwrite=True
        )

    @functools.cached_property
    def _stages(self) -> list[Path]:
        """One earlier stage is enough to try a later one."""
        runs = [
            prepare(name, self._file, out=self._folder / name, plugins=self._plugins)
            for name in self._declaration.needs[: not self._declaration.stands_alone]
        ]
        return [train(run, epochs=EPOCHS, device="cpu", overwrite=True) for run in runs]

    def _prepare(self, name: str, file: Path) -> Path:
        options = {
            "out": self._folder / f".{name}",
            "layout": layout_of(self._declaration),
            "models": self._stages,
            "plugins": self._plugins,
        }
        return prepare(self._declaration, file, **options)  # type: ignore[arg-type]

    @functools.cached_property
    def _run(self) -> Path:
        return self._prepare("run", self._file)

    @functools.cached_property
    def _model(self) -> Model:
        if not self._declaration.learns:
            return FixedModel.of(
                self._declaration,
                [LayoutCatalogue(Registry(self._plugins), [self._declaration]).get(layout_of(self._declaration))],
            )
        return load(train(self._run, epochs=EPOCHS, device="cpu", overwrite=True), plugins=self._plugins)

    @functools.cached_property
    def _events(self) -> Events:
        with open_file(str(self._file)) as file:
            binder = ModelBinder(file.source(None))
            return binder.bind(self._model).events(next(binder.source.chunks(binder.branches, _EVENTS_IN_MEMORY)))

    def _pairs(self, run: Path) -> Batch:
        return next(open_dataset(run).blocks("test", np.inf))


CHECKS = ("declaration", "inverses", "no_leak", "order", "companions", "empty", "learns", "routes")


def check_plugin(
    object: str | ObjectType, *, plugins: Sequence[str | Path] = (), only: Sequence[str] = CHECKS
) -> list[CheckResult]:
    """Run the checks on a plugin's own simulated events. A fixed algorithm gets those that need no labels."""
    declaration = Registry(plugins).get(object)
    trial, results = Trial(declaration, plugins), []
    only = [name for name in only if declaration.learns or name in ("order", "empty")]
    try:
        with progress("Checking", len(only)) as advance, _quiet():
            for name in only:
                check = getattr(trial, name)
                try:
                    passed, detail = True, check() or ""
                except Exception as error:  # A plugin is somebody else's code, and may raise anything.
                    passed, detail = (
                        False,
                        f"{error}"
                        if isinstance(error, checks.CheckFailedError)
                        else f"{type(error).__name__}: {error}"[:600],
                    )
                results.append(CheckResult(name, check.__doc__, passed, detail))
                advance(1, "")
    finally:
        trial.close()
    return results


@contextmanager
def _quiet() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class PluginTests:
    """Derive a pytest class from this, and set `object` to a type's name or declaration."""

    object: ClassVar[str | ObjectType]
    _trial: ClassVar[Trial]

    @classmethod
    def setup_class(cls) -> None:
        cls._trial = Trial(Registry().get(cls.object), ())

    @classmethod
    def teardown_class(cls) -> None:
        cls._trial.close()

    def __init_subclass__(cls) -> None:
        for name in CHECKS:
            setattr(cls, f"test_{name}", _as_test(name))


def _as_test(name: str) -> object:
    def test(self: PluginTests) -> None:
        getattr(self._trial, name)()

    return test
