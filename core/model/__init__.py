"""Trained models: how they are fitted, stored, applied to events and exported.

- `model`: the public class `Model`.
- `base`: selecting objects and running the network, on events that are already in memory as tables.
- `bound`: a model together with the reader that gets its inputs from the branches of one file.
- `fixed`: an algorithm that learns nothing, with the interface of a `Model`.
- `fitting`: training and calibrating the network.
- `storage`: the folder that a model is saved in.
- `reference`: the synthetic inputs with which a model checks itself when it is loaded.
- `stages`: running trained models to make the inputs of a later model's dataset.
- `onnx`: exporting a model as an ONNX graph.
- `friends`: the files of corrected objects that `sr apply` writes.
"""
