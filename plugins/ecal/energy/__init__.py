"""Energy regression on a supercluster's hits."""
