"""Writing files so that a partial result is never visible, even when many jobs share a folder."""
