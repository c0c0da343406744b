"""Helpers with no physics in them: threads, progress bars, and the settings of numba and the memory allocator."""
