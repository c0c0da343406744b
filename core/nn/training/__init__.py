"""Trains any task's predictor. Start with `loop`, which uses `schedule`, `loader` and `checkpoint`."""
