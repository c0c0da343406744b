"""Sizes beyond which input is refused. All are set well above real use."""

TEXT_BYTES = 1 << 20
"""The size of a configuration or a layout file."""

LIST_BYTES = 64 << 20
"""The size of a file list or a golden JSON."""

EXPRESSION_LENGTH = 4000
"""The characters of one expression."""

EXPRESSION_DEPTH = 100
"""How deeply one expression may be nested."""

ROWS_PER_EVENT = 100_000
"""Rows of one collection in one event. Run 3 events have up to about 2,500 candidates."""

OBJECTS_PER_EVENT = 2000
"""Online or offline objects in one event: matching compares every pair."""

CLOUD_SIZE = 512
"""The particles in one object's cloud."""

TARGETS = 12
"""The fields that one model corrects."""

TRIGGERS = 32
"""The trigger paths of one layout."""

INVALID_FRACTION = 0.01
"""The share of a required field's values that may be invalid in a file that is validated or trained on."""
