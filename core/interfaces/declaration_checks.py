"""Checks for mistakes that would otherwise be ignored silently: misspelt names, and settings with no effect.

A declaration is a plugin's `ObjectType`, and its variants are its versions for named configurations such as "paper".
`registry` calls `check_declaration` when it loads a plugin, and `sr train` calls `check_settings`. Neither runs on a
stored model, which must still load even if its declaration would now be refused.
"""

from collections.abc import Collection, Iterator

from scouting_sr.core.interfaces.backbones import find_backbone
from scouting_sr.core.interfaces.object_type import ObjectType, check_names
from scouting_sr.core.interfaces.parts import SelfChecking
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.schemas.config import NAMED_CONFIGURATIONS, Config, NetworkConfig, load_config
from scouting_sr.schemas.errors import PluginError, UsageError

_CLOUD_SETTINGS = ("backbone", "blocks", "channels", "neighbours", "reach", "deposits")
"""The settings under [network] that matter only if the objects have a cloud, the set of particles around each."""


def check_declaration(declaration: ObjectType) -> None:
    """Raise PluginError if a declaration, or one of its variants, names something that does not exist."""
    try:
        # `check_names` takes an expression. In backticks, any text is read as a single name.
        for variant in declaration.variants:
            check_names("variants", f"`{variant}`", list(NAMED_CONFIGURATIONS))
        for version in [declaration, *map(declaration.variant, declaration.variants)]:
            _check_names_in(version)
    except ValueError as error:
        cause = f"The declaration of '{declaration.name}' is wrong: {error}."
        raise PluginError(cause, "docs/interfaces.md describes each part.") from None


def _check_names_in(declaration: ObjectType) -> None:
    """Raise ValueError if a cloud's formula, a feature, a plot axis or an index field names something unknown."""
    object_fields = declaration.schemas()[OBJECTS]
    for part in [declaration.cloud, *declaration.features.values()]:
        if isinstance(part, SelfChecking):
            part.check(object_fields)
    # The default axes need not exist: the report skips those that a type lacks.
    default_axes = ObjectType.model_fields["axes"].default
    for axis in declaration.axes:
        if axis not in default_axes:
            check_names("axes", f"`{axis}`", object_fields)
    tables = declaration.online_tables() | declaration.truth_tables()
    for schema in tables.values():
        for name, spec in schema.items():
            check_names(f"row_of of '{name}'", spec.row_of and f"`{spec.row_of}`", tables)


def check_settings(declaration: ObjectType, config: Config, *, has_cloud: bool) -> Iterator[str]:
    """Raise UsageError for a setting that this object type's training never uses.

    If a setting has no effect only because these files give no particle cloud, yield a note for the user instead.
    That is no error, since one configuration may serve several types and files.
    """
    base = load_config(config.base)
    if declaration.task.backbone(config) is None:  # The task has a network and a loss of its own.
        for name in ("median_pull", "spectrum", "match_weight", "predict_weight"):
            if getattr(config.training, name) != getattr(base.training, name):
                raise UsageError(
                    f"training.{name} does not apply to {declaration.name}, which has a loss of its own.",
                    "Leave it out. Its own settings go under [task].",
                )
        return
    changed = changed_settings(config.network, base.network)
    backbone = find_backbone(config.network.backbone).load()
    if "neighbours" in changed and not getattr(backbone, "USES_NEIGHBOURS", True):
        raise UsageError(
            f"network.neighbours does not apply to the backbone {config.network.backbone}.",
            "Leave it out, or choose a backbone that searches for neighbours, such as --backbone edgeconv.",
        )
    cloud_settings = [name for name in changed if name in _CLOUD_SETTINGS]
    if config.cloud and not has_cloud:
        yield f"These {declaration.name} objects have no cloud, so [cloud] can have no effect."
    if cloud_settings and not has_cloud:
        names = ", ".join(f"network.{name}" for name in cloud_settings)
        yield f"These {declaration.name} objects have no cloud, so {names} can have no effect."


def changed_settings(network: NetworkConfig, base: NetworkConfig) -> Collection[str]:
    """Return the names of the settings under [network] that differ from those in `base`."""
    return [name for name, value in network if value != getattr(base, name)]
