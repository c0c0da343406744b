"""`ReportInputs`: the test sample and the model, from which the report on a correction is made.

`assessment.assess` fills it once, and `contents.py` passes it to each function that makes a section of the report.
"""

from dataclasses import dataclass

from scouting_sr.core.interfaces.evidence import Setup
from scouting_sr.core.tasks.residuals.declaration import ResidualsDeclaration
from scouting_sr.core.tasks.residuals.fitted import Fitted
from scouting_sr.core.tasks.residuals.spectrum import Flattening
from scouting_sr.core.tasks.residuals.views import Views

MIN_PAIRS = 20
"""The report measures no loss or response on fewer matched online-offline pairs than this."""


@dataclass(frozen=True)
class ReportInputs:
    """The test sample, and the model that is judged on it.

    Attributes:
        task: the declared settings.
        setup: the object's fields, its regions (named selections such as the barrel), and the configuration.
        fitted: what the model stores beside its weights.
        pairs: the online, corrected and offline values of the objects that have an offline match.
        unmatched: the objects of the same events that have no offline partner.
        scale: the momentum whose response is reported, or None if the model has no such output.
        flattening: the weights for a flat offline spectrum, if there are any.
    """

    task: ResidualsDeclaration
    setup: Setup
    fitted: Fitted
    pairs: Views
    unmatched: Views
    scale: str | None
    flattening: Flattening | None
