"""The layers that predict the offline quantities of a layout's [NAME.predict].

They share the network of the corrections: they read the backbone's summary of the particles, the object's own features
and the last hidden layer of the corrections. `quantities` says how each kind of quantity is learned.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from scouting_sr.core.interfaces.predictor import ERROR
from scouting_sr.core.interfaces.tables import Columns
from scouting_sr.core.interfaces.task import PREDICT
from scouting_sr.core.nn.layers import layers, zero_linear
from scouting_sr.core.tasks.residuals.quantities import Quantity
from scouting_sr.core.tasks.residuals.uncertainty import MIN_LOG_ERROR, Uncertainty

_WIDTH = 64


class PredictedQuantities(nn.Module):
    """Predicts each quantity, and the uncertainty of those that have one.

    Args:
        n_inputs: the length of the vector that it reads.
        quantities: what was fitted of each quantity, by name.

    Attributes:
        network: gives the raw outputs of all quantities, side by side.
        uncertain: the names of the quantities that have an uncertainty.
        uncertainty: predicts their errors. It is None if there are no such quantities.
    """

    def __init__(self, n_inputs: int, quantities: Mapping[str, Quantity]) -> None:
        super().__init__()
        self.quantities = quantities
        self._widths = [quantity.width for quantity in quantities.values()]
        self.network = nn.Sequential(
            *layers([n_inputs, _WIDTH, _WIDTH], "silu"), zero_linear(_WIDTH, sum(self._widths))
        )
        self.uncertain = [name for name, quantity in quantities.items() if quantity.has_uncertainty]
        self.uncertainty = Uncertainty(n_inputs + sum(self._widths), len(self.uncertain)) if self.uncertain else None

    def forward(self, inputs: Tensor) -> Columns:
        """Return all output columns."""
        columns, uncertainty_inputs = self.values(inputs)
        if self.uncertainty:
            relative_sizes = self.uncertainty(uncertainty_inputs).exp()
            for position, name in enumerate(self.uncertain):
                columns[name + ERROR] = relative_sizes[:, position] * self.quantities[name].spread
        return columns

    def values(self, inputs: Tensor) -> tuple[Columns, Tensor]:
        """Return the output columns apart from the uncertainties, and what the uncertainties are predicted from."""
        raw = self.network(inputs).float()
        columns: Columns = {}
        for (name, quantity), own_raw in zip(self.quantities.items(), raw.split(self._widths, 1), strict=True):
            columns |= quantity.values(name, own_raw)
        return columns, torch.cat([inputs, raw], 1)

    def losses(self, inputs: Tensor, labels: Columns) -> Tensor:
        """Return each object's loss, summed over the quantities that it has a label for."""
        raw = self.network(inputs).float().split(self._widths, 1)
        by_quantity = zip(self.quantities.items(), raw, strict=True)
        losses = [quantity.losses(own_raw, labels[PREDICT + name]) for (name, quantity), own_raw in by_quantity]
        return torch.stack(losses).sum(0)

    def log_errors(self, columns: Columns, labels: Columns) -> Tensor:
        """Return what `uncertainty` is to predict: log(|error| / spread) as (objects, quantities), or NaN."""
        sizes = []
        for name in self.uncertain:
            quantity = self.quantities[name]
            offline = labels[PREDICT + name]
            size = (columns[name] - offline).abs() / quantity.spread
            sizes.append(torch.where(torch.as_tensor(quantity.is_known(offline)), size, torch.nan))
        return torch.stack(sizes, 1).log().clamp(min=MIN_LOG_ERROR)
