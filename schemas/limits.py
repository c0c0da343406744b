"""Sizes beyond which input is refused. All are set well above real use."""

TEXT_BYTES = 1 << 20
"""A configuration or a layout file."""

LIST_BYTES = 64 << 20
"""A file list or a golden JSON."""

EXPRESSION_LENGTH = 4000
EXPRESSION_DEPTH = 100

ROWS_PER_EVENT = 100_000
"""Rows of one collection in one event. Run 3 events have up to about 2,500 candidates."""

OBJECTS_PER_EVENT = 2000
"""Online or offline objects in one event: matching compares every pair."""

CLOUD_SIZE = 512
TARGETS = 12

INVALID_FRACTION = 0.01
"""The share of a required field's values that may be invalid in a file that is validated or trained on."""
TRIGGERS = 32
