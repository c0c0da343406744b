"""Makes a dataset of labelled objects from the input files, and reads it back for training.

In the order of the work: `plan` checks that the files have the needed branches, `builder` runs the passes over them,
`index` finds duplicate events and joins separate offline files, `pairing` matches online to offline objects, `shards`
writes the result as Parquet files, and `store` reads those files.
"""
