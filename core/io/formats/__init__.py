"""Reading the branches of a TTree, an RNTuple or a Parquet file, a bounded part at a time."""
