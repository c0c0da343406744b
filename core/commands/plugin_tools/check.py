"""`sr plugin check`, and the same checks as a pytest class.

This module picks what to check and collects the results. The checks themselves are the methods of `Trial`, which trains
a small model on simulated events. A plugin offers object types, each described by a declaration (an `ObjectType`), or
backbones. A backbone is a network that reads an object's cloud, the set of its particles.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from scouting_sr.core._util.progress import log, progress
from scouting_sr.core.commands.plugin_tools.properties import CheckFailedError
from scouting_sr.core.commands.plugin_tools.trial import Trial
from scouting_sr.core.interfaces.backbones import find_backbone
from scouting_sr.core.interfaces.object_type import ObjectType
from scouting_sr.core.interfaces.registry import Registry
from scouting_sr.core.interfaces.simulator import Simulator
from scouting_sr.schemas.config import Config
from scouting_sr.schemas.errors import UsageError, unknown

CHECKS = ("declaration", "inverses", "no_leak", "order", "companions", "empty", "learns", "routes")
"""The checks, in the order in which they run. Each is a method of `Trial`.

- declaration: the object type can be stored and restored, and its simulator gives valid fields.
- inverses: applying an object's true correction to its online value gives the offline value.
- no_leak: no input depends on offline values.
- order: the outputs do not depend on the order of the particles.
- companions: the outputs do not depend on the other objects in the batch.
- empty: events without objects or particles work.
- learns: a short training lowers the loss.
- routes: the saved model, the output of `sr apply` and the ONNX export give the same values.
"""

_CHECKS_WITHOUT_LABELS = ("order", "empty")
_LONGEST_DETAIL = 600
"""The message of an unexpected exception is cut to this many characters."""


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check of a plugin."""

    name: str
    """The check's name, such as "order"."""
    rule: str
    """What it requires, in one sentence."""
    passed: bool
    detail: str
    """Why it failed, or what it could not try. Otherwise it is empty."""


def check_plugin(
    object: str | ObjectType,
    *,
    backbone: str | None = None,
    plugins: Sequence[str | Path] = (),
    only: Sequence[str] = CHECKS,
) -> list[CheckResult]:
    """Train an object type briefly on its own simulated events, and check what every plugin must get right.

    Args:
        object: an object type, or its name. The name of a backbone checks that network on a built-in type.
        backbone: the network to train with, in place of the default one.
        plugins: Python files to load as plugins.
        only: the checks to run, of "declaration", "inverses", "no_leak", "order", "companions", "empty", "learns" and
            "routes". A fixed algorithm gets only "order" and "empty", which need no labels.

    Returns:
        One result for each check that was run. A failed check raises nothing.
    """
    for name in only:
        if name not in CHECKS:
            raise unknown("check", name, CHECKS)
    declaration, backbone = what_to_check(Registry(plugins), object, backbone)
    if backbone:
        log.info("Checking %s with the backbone %s.", declaration.name, backbone)
    names = [name for name in only if declaration.learns or name in _CHECKS_WITHOUT_LABELS]
    results = []
    with closing(Trial(declaration, plugins, backbone)) as trial, progress("Checking", len(names)) as advance, _quiet():
        for name in names:
            results.append(_run_check(trial, name))
            advance(1, "")
    return results


def what_to_check(registry: Registry, wanted: str | ObjectType, backbone: str | None) -> tuple[ObjectType, str | None]:
    """Return the object type to check, and the backbone to train it with. `wanted` may name either."""
    name = wanted.strip().lower() if isinstance(wanted, str) else wanted.name
    is_backbone = any(entry.name == name for entry in registry.backbones)
    if isinstance(wanted, str) and is_backbone and not registry.providers(name):
        if backbone is not None and backbone.lower() != name:
            cause = f"'{name}' is a backbone, and --backbone names another."
            raise UsageError(cause, "Check one at a time: sr plugin check TYPE --backbone NAME.")
        return _type_for_backbones(registry), find_backbone(name).name

    declaration = registry.get(wanted)
    if backbone is None:
        return declaration, None
    backbone = find_backbone(backbone.lower()).name
    if not _takes_backbone(declaration):
        reason = "has no cloud of particles" if declaration.task.backbone(Config()) else "has a network of its own"
        raise UsageError(
            f"{declaration.name} {reason}, so the backbone {backbone} cannot be checked on it.",
            f"Name another object type, or leave the choice to the command: sr plugin check {backbone}",
        )
    return declaration, backbone


def _takes_backbone(declaration: ObjectType) -> bool:
    """Return whether the type has a cloud, and its task lets the user choose the network that reads it."""
    return declaration.cloud is not None and declaration.task.backbone(Config()) is not None


def _type_for_backbones(registry: Registry) -> ObjectType:
    """Return the first type that has a cloud and can be simulated and trained by itself. Built-in types come first."""
    candidates = [
        declaration
        for declaration in registry.types
        if _takes_backbone(declaration) and isinstance(declaration.simulator, Simulator) and not declaration.needs
    ]
    built_in = [
        declaration
        for declaration in candidates
        if declaration.derived_from is None and type(declaration.simulator).__module__.startswith("scouting_sr.")
    ]
    if not candidates:
        raise UsageError("No installed object type has a cloud and a simulator.", "Load one with --plugin.")
    return (built_in or candidates)[0]


def _run_check(trial: Trial, name: str) -> CheckResult:
    """Run one check, and turn whatever it raises into a failure."""
    check = getattr(trial, name)
    try:
        note = check()
    except CheckFailedError as error:
        return CheckResult(name, check.__doc__, passed=False, detail=str(error))
    except Exception as error:  # A plugin is somebody else's code, and may raise anything.
        detail = f"{type(error).__name__}: {error}"
        return CheckResult(name, check.__doc__, passed=False, detail=detail[:_LONGEST_DETAIL])
    return CheckResult(name, check.__doc__, passed=True, detail=note or "")


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the notes of the commands that the checks run."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class PluginTests:
    """A base class for pytest that has each check of `sr plugin check` as a test.

    Attributes:
        object: set it to an object type, to its name, or to the name of a backbone.
        backbone: set it to check the object type with another network than the default one.

    Example:
        >>> import scouting_sr as sr
        >>> class TestKaon(sr.PluginTests):
        ...     object = "kaon"
        >>> callable(TestKaon.test_order)
        True
    """

    object: ClassVar[str | ObjectType]
    backbone: ClassVar[str | None] = None
    _trial: ClassVar[Trial]

    @classmethod
    def setup_class(cls) -> None:
        """Start one trial, whose simulated file and model all the tests share."""
        declaration, backbone = what_to_check(Registry(), cls.object, cls.backbone)
        cls._trial = Trial(declaration, (), backbone)

    @classmethod
    def teardown_class(cls) -> None:
        """Delete the trial's files."""
        cls._trial.close()

    def __init_subclass__(cls) -> None:
        # Give the user's subclass one test method for each check, for pytest to collect.
        for name in CHECKS:
            setattr(cls, f"test_{name}", _as_test(name))


def _as_test(name: str) -> Callable[[PluginTests], None]:
    """Return a test method that runs one check."""

    def test(self: PluginTests) -> None:
        getattr(self._trial, name)()

    return test
