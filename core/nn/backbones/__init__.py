"""The built-in backbones: networks that turn the particles in or around each object (its cloud) into one vector.

The setting `network.backbone` chooses one. `base` defines what they have in common. To add one, derive it from
`base.Backbone`, and list it in `BUILT_IN_BACKBONES` of `core/interfaces/backbones.py`.
"""
