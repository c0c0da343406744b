"""The readers of TTrees, RNTuples and Parquet files. Each decodes a few entries at a time, to limit its memory."""
