"""`Trial`: a small training of one object type on its own simulated events, with the checks that are made on it.

`sr plugin check` and `PluginTests` call the checks by name. The assertions are in `properties`.

A declaration is the `ObjectType` with which a plugin describes one kind of object. A layout says which branch of a file
gives each field. A cloud is the set of particles of one object. A friend is the file of corrected objects that `sr
apply` writes. An earlier stage is a trained model whose outputs another model reads, as a model of the missing momentum
reads corrected objects. A finaliser adjusts the network's outputs across a whole event.
"""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import awkward as ak
import numpy as np

from scouting_sr.core.commands.apply import apply
from scouting_sr.core.commands.load import load
from scouting_sr.core.commands.plugin_tools import properties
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

# Enough simulated events and epochs for the loss to fall, and few enough for a quick check.
EVENTS = 3000
EPOCHS = 10

_EVENTS_IN_MEMORY = 500
"""The number of events that are read for the checks that work on whole events."""


class Trial:
    """A plugin's simulated file, dataset and model, each made in a temporary folder when it is first needed.

    Each public method but `close` is a check. Its docstring is the rule that the user sees. It raises if the plugin
    breaks that rule, and may return a note on what it could not try.
    """

    def __init__(self, declaration: ObjectType, plugins: Sequence[str | Path], backbone: str | None = None) -> None:
        self._declaration = declaration
        self._plugins = plugins
        self._backbone = backbone
        self._temporary_folder = tempfile.TemporaryDirectory()
        self._folder = Path(self._temporary_folder.name)

    def close(self) -> None:
        """Delete the trial's files."""
        self._temporary_folder.cleanup()

    def declaration(self) -> None:
        """The declaration survives being stored, and its simulator and layout give valid fields."""
        properties.check_survives_storing(self._declaration)
        manifest = open_dataset(self._run).manifest
        targets = supported_targets(self._declaration, manifest.origin.online, manifest.origin.truth)
        absent = [name for name, is_supported in targets.items() if not is_supported]
        problem = f"The simulator or its layout does not give these targets on both sides: {absent}."
        properties.require(not absent, problem)
        invalid = {key: tally.invalid for key, tally in manifest.cut_flow.fields.items() if tally.invalid}
        properties.require(not invalid, f"The simulator gives values outside the declared ranges: {invalid}.")

    def inverses(self) -> None:
        """Each residual transform inverts."""
        properties.check_transforms_invert(self._declaration, _test_pairs(self._run))

    def no_leak(self) -> None:
        """No input changes when the offline side is scrambled."""
        scrambled_run = self._prepare("scrambled", self._write_scrambled_file())
        properties.check_same_inputs(_test_pairs(self._run), _test_pairs(scrambled_run))

    def order(self) -> None:
        """Predictions ignore the order of the particles."""
        properties.check_ignores_particle_order(self._model, self._events)

    def companions(self) -> None:
        """Predictions ignore the other objects in the batch."""
        properties.check_ignores_rest_of_batch(self._model, _test_pairs(self._run))

    def empty(self) -> None:
        """Empty events and empty clouds work."""
        properties.check_empty_events(self._model, self._events)

    def learns(self) -> None:
        """A short training beats no correction."""
        properties.check_loss_falls(self._model)

    def routes(self) -> str | None:
        """The saved model, its friend tree and its ONNX graph agree."""
        model = self._model
        (outcome,) = apply(self._file, self._run, self._folder / "friends", device="cpu", plugins=self._plugins)
        friend = read_with_friend(self._file, outcome.output, [])
        if self._declaration.finalise is None:
            self._compare_friend_with_pairs(friend)
        else:
            self._compare_friend_with_events(friend)
        return properties.check_onnx_export(model, may_be_untranslatable=self._backbone is not None)

    def _compare_friend_with_pairs(self, friend: ak.Array) -> None:
        """Check that `apply` wrote what the model predicts for the test split."""
        pairs = _test_pairs(self._run)
        entries = pairs.meta["entry"]
        index = (entries,) if self._declaration.one_per_event else (entries, pairs.meta["row"])
        prefix = self._declaration.output_name
        written = {name: np.asarray(friend[f"{prefix}_{name}"][index]) for name in self._model.predictor.outputs}
        cause = "whether they come from the dataset or from apply"
        properties.require_same_predictions(self._model, written, self._model.predict(pairs), cause)

    def _compare_friend_with_events(self, friend: ak.Array) -> None:
        """Check that `apply` wrote what the model gives for whole events, as a finaliser needs them."""
        expected = self._model.correct_events(self._events)[OBJECTS].columns
        prefix = self._declaration.output_name
        written = {name: np.asarray(ak.ravel(friend[f"{prefix}_{name}"][:_EVENTS_IN_MEMORY])) for name in expected}
        properties.require_same_columns(written, expected, "how the events are cut into chunks")

    def _write_scrambled_file(self) -> Path:
        """Write a copy of the simulated file with noise added to, or a shuffle of, every offline branch."""
        origin = open_dataset(self._run).manifest.origin
        offline_tables = {name: table for name, table in origin.truth.tables.items() if name != "event"}
        offline_branches = branches_read(origin.truth.replace(tables=offline_tables))
        online_branches = branches_read(origin.online) - offline_branches
        # Scramble whole collections, by prefixes such as "Jet_", so that branches the layout omits change too.
        offline_prefixes = tuple({branch.partition("_")[0] + "_" for branch in offline_branches})

        path = self._folder / "scrambled.parquet"
        with open_file(str(self._file)) as file, ParquetWriter(path) as writer:
            source = file.source(None)
            to_scramble = {name for name in source.branches if name.startswith(offline_prefixes)} - online_branches
            for chunk in source.chunks(source.branches, EVENTS):
                writer.write_columns(properties.scrambled(chunk, to_scramble))
        return path

    def _prepare(self, name: str, file: Path) -> Path:
        """Pair the objects of a file, and return the run folder."""
        # The dot keeps the folder's name apart from those of the earlier stages, which are named after their types.
        folder = self._folder / f".{name}"
        layout = layout_of(self._declaration)
        stages = self._earlier_stages
        return prepare(self._declaration, file, out=folder, layout=layout, models=stages, plugins=self._plugins)

    @functools.cached_property
    def _file(self) -> Path:
        """The simulated file."""
        path = self._folder / "events.root"
        return simulate(self._declaration, path, events=EVENTS, plugins=self._plugins, overwrite=True)

    @functools.cached_property
    def _earlier_stages(self) -> list[Path]:
        """The trained models that the type cannot do without. One earlier stage is enough to try a later one."""
        if self._declaration.stands_alone or not self._declaration.needs:
            return []
        name = self._declaration.needs[0]
        run = prepare(name, self._file, out=self._folder / name, plugins=self._plugins)
        return [train(run, epochs=EPOCHS, device="cpu", overwrite=True)]

    @functools.cached_property
    def _run(self) -> Path:
        """The run folder with the pairs of the simulated file."""
        return self._prepare("run", self._file)

    @functools.cached_property
    def _model(self) -> Model:
        """The trained model, as loaded from disk, or the fixed algorithm."""
        if not self._declaration.learns:
            catalogue = LayoutCatalogue(Registry(self._plugins), [self._declaration])
            return FixedModel.of(self._declaration, [catalogue.get(layout_of(self._declaration))])
        run = train(self._run, backbone=self._backbone, epochs=EPOCHS, device="cpu", overwrite=True)
        return load(run, plugins=self._plugins)

    @functools.cached_property
    def _events(self) -> Events:
        """The online tables of the first events of the simulated file."""
        with open_file(str(self._file)) as file:
            binder = ModelBinder(file.source(None))
            return binder.bind(self._model).events(next(binder.source.chunks(binder.branches, _EVENTS_IN_MEMORY)))


def _test_pairs(run: Path) -> Batch:
    """Return the whole test split of a run folder."""
    return next(open_dataset(run).blocks("test", np.inf))
