"""The report: one self-contained page, for any task."""
