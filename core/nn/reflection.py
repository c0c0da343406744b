"""The mirror image in phi of objects that are already encoded, which doubles what a network can learn from.

Reflecting phi about an object's axis and exchanging the charges gives another object that could have been recorded: the
magnetic field bends the two charges in opposite directions.

The encoder gives each table, such as the particles, a matrix "features" of its standardised inputs. A field that
changes sign under the reflection is declared with `odd="phi"`.
"""

import torch
from torch import Tensor

from scouting_sr.core.interfaces.tables import Table
from scouting_sr.core.nn.encoder import Encoder
from scouting_sr.core.objects.clouds import PARTICLES
from scouting_sr.core.objects.kinds import NEGATIVE, POSITIVE

_PHI_POSITIONS = {"position": 1, "moments": 3}
"""Where phi is in each of the columns that a backbone may ask for."""

_TEST_VALUE = 0.37
"""An input transform is tried on plus and minus this, to see whether its result changes sign too."""


class PhiReflection:
    """Turns encoded tables into those of the mirror images, by moving, scaling and shifting their features."""

    def __init__(self, encoder: Encoder) -> None:
        self._changes = {name: _column_changes(encoder, name) for name in encoder.scaling.tables}

    def __call__(self, tables: dict[str, Table]) -> dict[str, Table]:
        reflected = {}
        for name, table in tables.items():
            columns = {key: table[key].clone() for key in _PHI_POSITIONS if key in table}
            for key, values in columns.items():
                values[:, _PHI_POSITIONS[key]] *= -1
            if self._changes[name]:
                features: Tensor = table["features"]
                columns["features"] = features.clone()
                for column, source, factor, shift in self._changes[name]:
                    columns["features"][:, column] = features[:, source] * factor + shift
            reflected[name] = table.with_columns(**columns)
        return reflected


def _column_changes(encoder: Encoder, table: str) -> list[tuple[int, int, float, float]]:
    """Return each feature that changes, with the feature that it is taken from, a factor and a shift."""
    sources = {}
    for key, (its_table, encoded_column, positions) in encoder.columns().items():
        spec = encoder.schemas[its_table].get(key.removeprefix(f"{its_table}."))
        if its_table != table or encoded_column != "features" or spec is None or spec.input is None:
            continue
        if key == f"{PARTICLES}.kind":
            sources[positions[POSITIVE]] = (positions[NEGATIVE], 1.0)
            sources[positions[NEGATIVE]] = (positions[POSITIVE], 1.0)
        elif spec.odd == "phi":
            # A transform may give several columns, such as a sine that changes sign and a cosine that does not.
            transformed = spec.input.encode(torch.tensor([_TEST_VALUE, -_TEST_VALUE]), torch)
            for position, (plus, minus) in zip(positions, transformed, strict=False):
                if torch.isclose(plus, -minus):
                    sources[position] = (position, -1.0)

    # The features are standardised, so that is undone for the source and done again for the column.
    mean = encoder.scaling.tables[table].mean
    spread = encoder.scaling.tables[table].spread
    return [
        (column, source, sign * spread[source] / spread[column], (sign * mean[source] - mean[column]) / spread[column])
        for column, (source, sign) in sources.items()
    ]
