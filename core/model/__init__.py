"""Trained models: how they are fitted, stored, applied to events and exported.

- `base`: what a model does with tables of events. `bound`: a model that reads those tables from one source.
- `model`: the public `Model`. `fixed`: an algorithm that learns nothing, in the same form.
- `fitting`, `storage` and `reference`: training a predictor, and the folder that it is saved in.
- `stages`: models whose outputs are the inputs of a later model's dataset.
- `onnx`: the exported graph. `friends`: the files that `sr apply` writes.
"""
