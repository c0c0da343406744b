"""Checks that refuse parts of a declaration, and settings, that would have no effect.

These checks run when a plugin is loaded or a model is trained. They do not run on a stored model, which must keep
opening whatever it was declared with.
"""

from collections.abc import Collection, Iterator

from scouting_sr.core.interfaces.backbones import find_backbone
from scouting_sr.core.interfaces.object_type import ObjectType, check_names
from scouting_sr.core.interfaces.parts import SelfChecking
from scouting_sr.core.interfaces.tables import OBJECTS
from scouting_sr.schemas.config import NAMED_CONFIGURATIONS, Config, NetworkConfig, load_config
from scouting_sr.schemas.errors import PluginError, UsageError

_CLOUD_SETTINGS = ("backbone", "blocks", "channels", "neighbours", "reach", "deposits")


def check_declaration(declaration: ObjectType) -> None:
    """Raise PluginError if a declaration, or one of its variants, names something that does not exist."""
    try:
        for variant in declaration.variants:
            check_names("variants", f"`{variant}`", list(NAMED_CONFIGURATIONS))
        for version in [declaration, *map(declaration.variant, declaration.variants)]:
            _check_names_in(version)
    except ValueError as error:
        cause = f"The declaration of '{declaration.name}' is wrong: {error}."
        raise PluginError(cause, "docs/interfaces.md describes each part.") from None


def _check_names_in(declaration: ObjectType) -> None:
    """Raise ValueError if the cloud, a feature, an axis or a `row_of` names an unknown field or table."""
    visible = declaration.schemas()[OBJECTS]
    for part in [declaration.cloud, *declaration.features.values()]:
        if isinstance(part, SelfChecking):
            part.check(visible)
    usual_axes = ObjectType.model_fields["axes"].default
    for axis in (axis for axis in declaration.axes if axis not in usual_axes):
        check_names("axes", f"`{axis}`", visible)
    tables = declaration.online_tables() | declaration.truth_tables()
    for schema in tables.values():
        for name, spec in schema.items():
            check_names(f"row_of of '{name}'", spec.row_of and f"`{spec.row_of}`", tables)


def check_settings(declaration: ObjectType, config: Config, *, has_cloud: bool) -> Iterator[str]:
    """Raise UsageError for a setting that this type's training cannot use. Yield a note for one that its files cannot.

    The second kind is no error, since one configuration may serve several types and files.
    """
    base = load_config(config.base)
    if declaration.task.backbone(config) is None:
        for name in ("median_pull", "spectrum"):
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
    if cloud_settings and not has_cloud:
        names = ", ".join(f"network.{name}" for name in cloud_settings)
        yield f"These {declaration.name} objects have no cloud, so {names} can have no effect."


def changed_settings(network: NetworkConfig, base: NetworkConfig) -> Collection[str]:
    """Return the names of the settings under [network] that differ from those in `base`."""
    return [name for name, value in network if value != getattr(base, name)]
