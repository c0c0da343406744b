"""The `Classification` task: learn to tell a signal from backgrounds.

The commands call its methods. The settings and the labelling are inherited from `declaration`. The model (a
`Predictor`) and the report are imported inside the methods, so that declaring a type imports neither torch nor
matplotlib. A Lipschitz network is one whose output can change by at most a constant times the change of its inputs.

`evidence` holds the labelled splits of the dataset, and a function that runs the model on them.
"""

from collections.abc import Mapping
from typing import Any

from scouting_sr.core.interfaces.evidence import Blocks, Evidence, Setup
from scouting_sr.core.interfaces.predictor import Predictor
from scouting_sr.core.interfaces.results import Assessment
from scouting_sr.core.tasks.classification.declaration import ClassificationDeclaration


class Classification(ClassificationDeclaration):
    """Tell a signal from backgrounds by an object's own fields, with a small Lipschitz network.

    The method is that of "Real-time lepton identification at LHCb in Run 3 using Lipschitz neural networks". The
    outputs are `score`, from 0 to 1, and `passed`.

    Args:
        labels: the fields of the table "truth".
        signal: an expression of those fields.
        backgrounds: more such expressions, by name. An object that satisfies none of them has no label.
        train_against: the names of the backgrounds to train on, by default all. The others appear only in the report.
        match: finds each object's row of "truth". Without one, that table has a row for each online row.
        inputs: the object's fields, in the network's order. Any extra inputs that the layout (the description
            of the input files) adds come after them.
        monotone: inputs along which, after their transforms, the score can only fall (-1) or only rise (1).
        hidden: the widths of the hidden layers, each even.
        lipschitz: the bound on the logit's slope. By default it is the smallest power of two that performs as well as
            the best on the validation split.
        tolerance: "as well" means that 1 - AUC exceeds the best by at most this share, or by at most its error.
        efficiency: the signal efficiency of `passed`.
        shift: the report counts the decisions that cannot flip if each input is off by this share of its value.
        cut: a simple cut for the report to compare with.
        bins: the edges, for each field in whose bins the report shows the performance.
        miscalibrations: by name, inputs that one wrong calibration scales together. By default each input by itself.

    Example:
        >>> import scouting_sr as sr
        >>> class Truth(sr.Fields):
        ...     pdgId: int = sr.field("", "The generated particle", dtype="int32", required=True)
        >>> task = sr.Classification(
        ...     labels=Truth, signal="abs(pdgId) == 321", backgrounds={"pions": "abs(pdgId) == 211"}, inputs=["pt"]
        ... )
        >>> task.class_names
        ['signal', 'pions']
    """

    def fit(self, setup: Setup, train: Blocks) -> Predictor:
        """Return an untrained classifier, with its rescaling and class weights fitted on the training split."""
        from scouting_sr.core.tasks.classification.classifier import Classifier
        from scouting_sr.core.tasks.classification.fitted import fit

        return Classifier(self, setup, fit(self, setup, train))

    def restore(self, setup: Setup, state: Mapping[str, Any]) -> Predictor:
        """Return the classifier whose `state()` this is."""
        from scouting_sr.core.tasks.classification.classifier import Classifier
        from scouting_sr.core.tasks.classification.fitted import Fitted

        return Classifier(self, setup, Fitted.model_validate(state))

    def adapt(self, setup: Setup, train: Blocks, earlier: Predictor) -> Predictor:
        """Return the earlier classifier with class weights for the new sample. All else is kept for fine-tuning."""
        from scouting_sr.core.tasks.classification.fitted import fit

        new_balance = fit(self, setup, train).model_dump(include={"class_weights", "counts", "incomplete"})
        adapted = self.restore(setup, earlier.state() | new_balance)
        adapted.module.load_state_dict(earlier.module.state_dict())
        return adapted

    def assess(self, setup: Setup, state: Mapping[str, Any], evidence: Evidence) -> Assessment:
        """Return the metrics and the sections of the report."""
        from scouting_sr.core.tasks.classification.assessment import assess

        return assess(self, setup, state, evidence)

    def exports(self, setup: Setup, predictor: Predictor) -> Mapping[str, bytes]:
        """Return the network as JSON for LHCb's trigger, and as a C++ header."""
        from scouting_sr.core.tasks.classification.exports import exports

        return exports(setup.name, predictor)
