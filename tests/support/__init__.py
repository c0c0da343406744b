"""Helpers for the tests. They read and write files with uproot and pyarrow alone."""
