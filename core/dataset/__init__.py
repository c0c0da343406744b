"""Labelled objects on disk: which events count, how they pair up, and the Parquet store."""
