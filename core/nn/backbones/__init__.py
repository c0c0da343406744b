"""The built-in backbones: networks that turn the particles in or around each object (its cloud) into one vector.

The setting `network.backbone` chooses one. `base` defines what they have in common.
"""
