"""Trained models: running, storing and exporting them."""
