"""The training of a model (a `Predictor`), whatever it learns.

Start with `loop`. It takes the optimiser's settings from `schedule` and its batches from `loader`, and saves its
progress with `checkpoint`.
"""
