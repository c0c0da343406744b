"""The list of available backbones, by the names that `--backbone` takes.

A backbone is the neural network that reads the particles around an object, such as Deep Sets or a transformer. It
derives from `core.nn.backbones.base.Backbone`. Plugins can add backbones through the hook `sr_backbones`, and
`registry` enters them here. Nothing here imports torch until a backbone's class is asked for.
"""

import pkgutil
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from scouting_sr.schemas.errors import PluginError, UsageError, suggest

BUILT_IN_BACKBONES = {
    "deepsets": "scouting_sr.core.nn.backbones.deepsets:DeepSets",
    "edgeconv": "scouting_sr.core.nn.backbones.edgeconv:EdgeConv",
    "gat": "scouting_sr.core.nn.backbones.gat:GraphAttention",
    "reweighting": "scouting_sr.core.nn.backbones.reweighting:Reweighting",
    "transformer": "scouting_sr.core.nn.backbones.transformer:Transformer",
}
"""What the package's own `sr_backbones` hook returns."""

_NAME = re.compile(r"[a-z][a-z0-9_-]*")
_IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")


@dataclass(frozen=True)
class BackboneEntry:
    """One backbone that a plugin announces.

    Attributes:
        name: what `--backbone` takes.
        target: the class, or its import path as "package.module:Class".
        provider: the package and version, or the name of the plugin file, that it comes from. None if it is built in.
    """

    name: str
    target: type | str
    provider: str | None = None

    @property
    def origin(self) -> str:
        """Where it comes from, for messages."""
        return self.provider or "scouting-sr"

    def load(self) -> Any:
        """Return the class. This imports its module, and so torch."""
        if not isinstance(self.target, str):
            return self.target
        try:
            return pkgutil.resolve_name(self.target)
        except Exception as error:  # A plugin is somebody else's code, and may raise anything.
            raise PluginError(
                f"The backbone '{self.name}' of {self.origin} cannot be imported from {self.target} "
                f"({type(error).__name__}: {error}).",
                "Install what it needs, or correct the path that its sr_backbones() returns.",
            ) from error


def backbone_entries(announced: object, provider: str | None) -> list[BackboneEntry]:
    """Check what a plugin's `sr_backbones` hook returned, and return it as entries."""
    remedy = 'Return {"NAME": Class}, or {"NAME": "package.module:Class"}.'
    if not isinstance(announced, Mapping):
        raise PluginError(f"Its sr_backbones() returns a {type(announced).__name__}, not a dictionary.", remedy)
    for name, target in announced.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise PluginError(
                f"{name!r} cannot be the name of a backbone.",
                "Start with a lower-case letter, and go on with those, digits, '_' or '-'.",
            )
        is_import_path = isinstance(target, str) and _IMPORT_PATH.fullmatch(target)
        if not (is_import_path or isinstance(target, type)):
            raise PluginError(f"The backbone '{name}' is {target!r}, which is neither a class nor its path.", remedy)
    return [BackboneEntry(name, target, provider) for name, target in announced.items()]


# This is global because the code that builds a network has only the backbone's name, and no access to the registry.
# A name has several entries if several plugins offer it.
_available = {entry.name: [entry] for entry in backbone_entries(BUILT_IN_BACKBONES, None)}


def make_available(entries: Iterable[BackboneEntry]) -> None:
    """Let `find_backbone` find these backbones, in place of any earlier ones with the same names."""
    by_name: dict[str, list[BackboneEntry]] = {}
    for entry in entries:
        by_name.setdefault(entry.name, []).append(entry)
    _available.update(by_name)


def find_backbone(name: str) -> BackboneEntry:
    """Return the backbone with this name. Raise if no loaded plugin offers it, or if several do."""
    if name not in _available:
        raise UsageError(
            f"There is no backbone '{name}'.{suggest(name, _available)}",
            f"Choose from: {', '.join(sorted(_available))}. "
            "For one of your own, install its package or give its file with --plugin.",
        )
    entries = _available[name]
    if len(entries) > 1:
        origins = " and ".join(entry.origin for entry in entries)
        raise PluginError(f"The backbone '{name}' is offered by both {origins}.", "Rename or uninstall one.")
    return entries[0]


def require_backbone(name: str, provider: str | None, model: object) -> None:
    """Raise UsageError, naming the plugin to get, if a stored model's backbone is not available.

    Args:
        name: the model's backbone.
        provider: `BackboneEntry.provider`, as the model recorded it when it was trained.
        model: the model's folder, for the message.
    """
    if provider is None or name in _available:
        return
    if provider.endswith(".py"):
        raise UsageError(
            f"The model in {model} needs the backbone '{name}' from the plugin file {provider}.",
            f"Give that file with --plugin {provider}, or with plugins=[...] in Python.",
        )
    package = provider.partition(" ")[0]
    raise UsageError(
        f"The model in {model} needs the backbone '{name}' from the package {provider}, which is missing or broken.",
        f"Install {package}. `sr plugin list` shows what is installed.",
    )
