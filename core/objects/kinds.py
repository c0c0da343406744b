"""The values of the column `kind`, which says what sort of particle a row of a cloud is.

A cloud is the set of particles around an object that the network reads: particle-flow candidates, and tracks.
"""

POSITIVE = 0
"""A candidate with positive charge."""
NEGATIVE = 1
"""A candidate with negative charge. The charged kinds come first, so `kind <= NEGATIVE` selects them."""
NEUTRAL = 2
"""A neutral hadron, or a candidate of unknown type."""
PHOTON = 3
TRACK = 4
"""An unpromoted track: a pixel track that the trigger did not turn into a charged candidate."""

PARTICLE_COLUMNS = ("pt", "eta", "phi", "kind", "dz", "dxy", "normChi2")
"""The columns that every particle has. Ties in pt are broken in this order, so the order in the file cannot matter."""
