"""The `Residuals` task: learn to correct online objects towards their matched offline objects.

The commands call its methods. Matching and labelling are done here. The model (a `Predictor`) and the report are in
other modules, which are imported inside the methods, so that declaring a type imports neither torch nor matplotlib.

A target is a field that is corrected. The "scale" is the object's main momentum or energy, usually pt. `Blocks` yields
one split of the dataset in batches, and `Evidence` holds the splits together with a function that runs the model.
"""

import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from scouting_sr.core.expressions import parse
from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.interfaces.tables import OBJECTS, Array, Batch, Columns, Events, Flag, Table, usable
from scouting_sr.core.interfaces.task import PREDICT, Task
from scouting_sr.core.objects.selection import passes
from scouting_sr.core.tasks.residuals.declaration import ResidualsDeclaration
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.fields import Schema

if TYPE_CHECKING:
    import xarray

OFFLINE = "offline"
"""The name of the table of offline objects."""

_HELD_OUT_EVENTS = 1000
_LEAST_HELD_OUT_SHARE = 0.1


class Residuals(ResidualsDeclaration, Task):
    """Match each online object to an offline one, and learn to correct each target towards its offline value.

    The methods are those of `Task`, which describes their arguments.

    Args:
        targets: for each field to correct, the transform f in its residual f(value) - f(offline value).
        derived: formulas of outputs that are computed from the corrected targets. `online.NAME` reads an
            uncorrected field.
        together: groups of targets that are either all corrected or all left at their online values.
        shares: targets that are fractions of one whole, so that their sum cannot exceed 1.
        match: how each online object finds its offline partner.
        offline_selection: a condition that an offline object must pass to be matched.
        scale: the momentum whose response is reported, or None if the object has none.
        time_steps: the largest number of time bins in which a drift is learned. With 0 the time is a plain input.
        mirrors: reflection symmetries of the detector, each with the field that reflecting makes positive.
        checks: quantities of whole events, such as a pair mass, that the report compares before and after.
        reflect_phi: whether training also shows each cloud reflected in phi, with its charges exchanged.
        region_targets: for a region of the object type, the targets that its loss in the report covers.
    """

    def uses_match_radius(self) -> bool:
        """Return whether the matcher compares any fields. One that does not has no use for a radius."""
        return bool(self.match.fields())

    def learns_from_unpaired(self) -> bool:
        """Return whether objects are matched by distance. The model then also learns which of them have a partner."""
        return self.uses_match_radius()

    def predicted_table(self) -> str:
        """Return the table of offline objects."""
        return OFFLINE

    def held_out_shares(self, n_events: int) -> tuple[float, float]:
        """Return a quarter each for a small sample. A larger one needs no more events for them, and trains on more."""
        share = float(np.clip(_HELD_OUT_EVENTS / max(n_events, 1), _LEAST_HELD_OUT_SHARE, 0.25))
        return share, share

    def truth(self, fields: Schema) -> Mapping[str, Schema]:
        """Return one table of offline objects, with the same fields as the online ones."""
        return {OFFLINE: fields}

    def truth_read(self, fields: Schema) -> Collection[str]:
        """Return the offline fields that labelling, matching and the selection need."""
        needed = {*self.targets, *self.derived, *self.match.fields()}
        if self.offline_selection:
            needed.update(parse(self.offline_selection).names)
        return [name for name, spec in fields.items() if name in needed or spec.required]

    def supported(self, online: Collection[str], truth: Mapping[str, Collection[str]]) -> Mapping[str, bool]:
        """Return for each target whether the files have it both online and offline."""
        offline = truth.get(OFFLINE, ())
        return {name: name in online and name in offline for name in self.targets}

    def pair(self, objects: Table, events: Events, radius: float | None) -> Array:
        """Return the row of each online object's offline partner, or -1 if it has none."""
        offline = events[OFFLINE]
        is_candidate = usable(offline) & passes(self.offline_selection, offline)
        matched_candidate = self.match.match(objects, offline.where(is_candidate), radius)
        # The matcher gives -1 for no match. As an index, that picks the -1 which is appended here.
        row_of_candidate = np.append(np.flatnonzero(is_candidate), -1)
        return np.asarray(row_of_candidate[matched_candidate])

    def label(self, batch: Batch, partners: Array, events: Events) -> dict[str, Columns]:
        """Return the offline partners' values of the outputs and of the scale, for the fields that both sides have."""
        offline = events[OFFLINE]
        wanted = [*self.targets, *self.derived, self.scale]
        names = [name for name in wanted if name and name in offline and name in batch.objects]
        names += [name for name in offline.columns if name.startswith(PREDICT)]
        return {OBJECTS: {name: offline[name][partners] for name in names}}

    def backbone(self, config: Config) -> str:
        """Return the configured backbone."""
        return config.network.backbone

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        """Return an untrained model, which leaves every object as it is."""
        from scouting_sr.core.tasks.residuals.corrector import Corrector
        from scouting_sr.core.tasks.residuals.fitting import fit_statistics

        return Corrector(self, setup, fit_statistics(self, setup, train))

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        """Return the model that stored this state."""
        from scouting_sr.core.tasks.residuals.corrector import Corrector
        from scouting_sr.core.tasks.residuals.fitted import Fitted

        return Corrector(self, setup, Fitted.model_validate(state))

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        """Return a model to fine-tune: the weights of `earlier`, with the new sample's spectrum and time range."""
        from scouting_sr.core.tasks.residuals.fitting import prepare_fine_tuning

        return prepare_fine_tuning(self, setup, train, earlier)

    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        """Return the uncertainty of the scale as a correctionlib file, if the model has one."""
        from scouting_sr.core.tasks.residuals.fitted import ScaleUncertainty
        from scouting_sr.core.tasks.residuals.systematics import as_correctionlib

        stored = predictor.state()["scale_uncertainty"]
        if not stored:
            return {}
        document = as_correctionlib(ScaleUncertainty.model_validate(stored))
        return {"scale_uncertainty.json": json.dumps(document, indent=1).encode()}

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        """Compare the corrected objects with the offline ones, and return the metrics and the report's sections."""
        from scouting_sr.core.tasks.residuals.assessment import assess

        return assess(self, setup, state, evidence)

    def staleness(self, state: Mapping[str, Any], metrics: Mapping[str, Any], tolerance: float) -> Assessment:
        """Compare the response and the pulls on new files with those on the validation split."""
        from scouting_sr.core.tasks.residuals.report.staleness import staleness

        share_outside_period = metrics["test_flags"].get(Flag.OUTSIDE_PERIOD.name, 0) / metrics["counts"]["test"]
        return staleness(state, metrics["monitored"], share_outside_period, tolerance)

    def baselines(self, setup: Setup, predictor: Predictor, evidence: Evidence) -> Assessment:
        """Compare the model with a binned scale factor, boosted trees, and networks with fewer inputs."""
        from scouting_sr.core.tasks.residuals.report.baselines import baselines

        return baselines(setup, predictor, evidence)

    def compare(self, setup: Setup, runs: Mapping[str, "xarray.Dataset"], twins: tuple[str, str] | None) -> Assessment:
        """Return the response of several runs side by side, if all of them correct the scale."""
        from scouting_sr.core.tasks.residuals.report.comparison import compare

        if self.scale and all(f"{self.scale}_corrected" in run for run in runs.values()):
            return compare(setup, self.scale, runs, twins)
        return Assessment({})
