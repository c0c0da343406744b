"""Superclustering: DeepSC, and the Mustache on its own."""
