"""Makes a dataset of labelled objects from the input files, and reads it back for training.

In the order of the work: `plan` checks the files against the layout, `builder` runs the passes over them, `index`
finds duplicate events and joins separate offline files, `pairing` labels the objects, `shards` writes them as Parquet,
and `store` reads them.
"""
