"""The stock task for telling a signal from backgrounds."""
