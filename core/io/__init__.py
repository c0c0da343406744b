"""Files: finding them, reading their branches in chunks, and writing without ever showing a partial result."""
