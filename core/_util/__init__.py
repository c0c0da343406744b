"""Plumbing with no physics in it: threads, progress bars, numba's settings and atomic writes."""
