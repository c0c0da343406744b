"""Limits beyond which input is refused with an error. All are set well above real use."""

TEXT_BYTES = 1 << 20
"""The size of a TOML file: a configuration, or a layout, which maps branches to the quantities that are read."""

LIST_BYTES = 64 << 20
"""The size of a file list or of a golden JSON, the list of certified luminosity blocks."""

EXPRESSION_LENGTH = 4000
"""The number of characters in one expression, such as "Jet_pt * (1 - Jet_rawFactor)"."""

EXPRESSION_DEPTH = 100
"""How deeply one expression may be nested."""

ROWS_PER_EVENT = 100_000
"""Rows of one collection in one event. Run 3 events have up to about 2,500 particle-flow candidates."""

OBJECTS_PER_EVENT = 2000
"""Online or offline objects in one event: matching compares every pair."""

CLOUD_SIZE = 1024
"""The number of particles in a cloud, the set of particles around one object that the network reads."""

TARGETS = 12
"""The number of quantities that one model corrects."""

PREDICTED = 32
"""The number of offline quantities with no online value that one model predicts."""

EXTRAS = 256
"""The number of extra inputs in one section of a layout."""

TRIGGERS = 32
"""The number of trigger paths that one layout lists."""

INVALID_FRACTION = 0.01
"""The share of a required field's values that may be invalid in a file that is validated or trained on."""
