"""Correct trigger-level objects of collider scouting data to offline quality.

This is the whole public API. Each name is imported when it is first used, so that commands start quickly and only
those that need torch load it.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scouting_sr.core.commands.apply import ApplyError, apply
    from scouting_sr.core.commands.check import CheckResult, PluginTests, check_plugin
    from scouting_sr.core.commands.compare import Comparison, compare
    from scouting_sr.core.commands.evaluate import Result, evaluate
    from scouting_sr.core.commands.export import export
    from scouting_sr.core.commands.load import load
    from scouting_sr.core.commands.plugin_tools.scaffold import new_plugin
    from scouting_sr.core.commands.prepare import prepare
    from scouting_sr.core.commands.run import run
    from scouting_sr.core.commands.schema import field_tables, list_plugins, schema
    from scouting_sr.core.commands.simulate import simulate
    from scouting_sr.core.commands.train import train
    from scouting_sr.core.commands.validate import validate
    from scouting_sr.core.evaluation import toolkit as review
    from scouting_sr.core.expressions import wrap
    from scouting_sr.core.interfaces.abilities import (
        Ablatable,
        Adaptable,
        Backboned,
        Benchmarked,
        Comparable,
        Contest,
        Defaulting,
        Exporting,
        Findings,
        Monitored,
        Staleness,
    )
    from scouting_sr.core.interfaces.object_type import API_VERSION, ObjectType
    from scouting_sr.core.interfaces.parts import (
        Builder,
        Cloud,
        CloudBuilder,
        EventCheck,
        Feature,
        Finaliser,
        Matcher,
        ResidualTransform,
        Rule,
    )
    from scouting_sr.core.interfaces.registry import hookimpl
    from scouting_sr.core.interfaces.simulator import OwnDetector, Simulator
    from scouting_sr.core.interfaces.tables import (
        CORRECTED,
        OBJECTS,
        Array,
        Batch,
        Columns,
        Events,
        Flag,
        Table,
        concatenate,
        concatenate_tables,
        offsets_of,
        usable,
    )
    from scouting_sr.core.interfaces.task import (
        OUTPUTS,
        Assessment,
        Blocks,
        Evidence,
        Pace,
        Phase,
        Predictor,
        Samples,
        Section,
        Setup,
        Synthetic,
        Task,
    )
    from scouting_sr.core.model.friends.reader import read_with_friend
    from scouting_sr.core.model.friends.writer import Outcome
    from scouting_sr.core.model.model import Model
    from scouting_sr.core.nn import toolkit as networks
    from scouting_sr.core.objects.clouds import Cone, Constituents
    from scouting_sr.core.objects.features import Distance, ParticleSum, RingSum
    from scouting_sr.core.objects.kinematics import ISOLATION_SHARE, Kinematics, isolation
    from scouting_sr.core.objects.masses import PairMass
    from scouting_sr.core.objects.matchers import Nearest, SameEvent
    from scouting_sr.core.objects.stages import CorrectedObjects, CorrectedSum
    from scouting_sr.core.simulation import toolkit as simulation
    from scouting_sr.core.tasks.classification.task import Classification, Cut
    from scouting_sr.core.tasks.fixed import Fixed
    from scouting_sr.core.tasks.residuals.task import Residuals
    from scouting_sr.core.transforms.inputs import Linear, Log, Log1p, LogAbs, OneHot, SinCos
    from scouting_sr.core.transforms.residuals import Difference, SignedLog, Wrapped
    from scouting_sr.schemas.config import Config
    from scouting_sr.schemas.errors import DataError, PluginError, SRError, UsageError
    from scouting_sr.schemas.fields import Fields, FieldSpec, InputTransform, Schema, angle, field
    from scouting_sr.schemas.validation import Validation
    from scouting_sr.schemas.values import Part

    __version__: str

__all__ = [
    "API_VERSION",
    "CORRECTED",
    "ISOLATION_SHARE",
    "OBJECTS",
    "OUTPUTS",
    "Ablatable",
    "Adaptable",
    "ApplyError",
    "Array",
    "Assessment",
    "Backboned",
    "Batch",
    "Benchmarked",
    "Blocks",
    "Builder",
    "CheckResult",
    "Classification",
    "Cloud",
    "CloudBuilder",
    "Columns",
    "Comparable",
    "Comparison",
    "Cone",
    "Config",
    "Constituents",
    "Contest",
    "CorrectedObjects",
    "CorrectedSum",
    "Cut",
    "DataError",
    "Defaulting",
    "Difference",
    "Distance",
    "EventCheck",
    "Events",
    "Evidence",
    "Exporting",
    "Feature",
    "FieldSpec",
    "Fields",
    "Finaliser",
    "Findings",
    "Fixed",
    "Flag",
    "InputTransform",
    "Kinematics",
    "Linear",
    "Log",
    "Log1p",
    "LogAbs",
    "Matcher",
    "Model",
    "Monitored",
    "Nearest",
    "ObjectType",
    "OneHot",
    "Outcome",
    "OwnDetector",
    "Pace",
    "PairMass",
    "Part",
    "ParticleSum",
    "Phase",
    "PluginError",
    "PluginTests",
    "Predictor",
    "ResidualTransform",
    "Residuals",
    "Result",
    "RingSum",
    "Rule",
    "SRError",
    "SameEvent",
    "Samples",
    "Schema",
    "Section",
    "Setup",
    "SignedLog",
    "Simulator",
    "SinCos",
    "Staleness",
    "Synthetic",
    "Table",
    "Task",
    "UsageError",
    "Validation",
    "Wrapped",
    "angle",
    "apply",
    "check_plugin",
    "compare",
    "concatenate",
    "concatenate_tables",
    "evaluate",
    "export",
    "field",
    "field_tables",
    "hookimpl",
    "isolation",
    "list_plugins",
    "load",
    "networks",
    "new_plugin",
    "offsets_of",
    "prepare",
    "read_with_friend",
    "review",
    "run",
    "schema",
    "simulate",
    "simulation",
    "train",
    "usable",
    "validate",
    "wrap",
]

_MODULES = {
    "core.commands.plugin_tools.scaffold": "new_plugin",
    "core.interfaces.object_type": "API_VERSION ObjectType",
    "core.expressions": "wrap",
    "core.model.friends.reader": "read_with_friend",
    "core.model.friends.writer": "Outcome",
    "core.interfaces.abilities": (
        "Ablatable Adaptable Benchmarked Comparable Contest Exporting Findings Monitored Staleness Backboned Defaulting"
    ),
    "core.interfaces.parts": "Builder Cloud CloudBuilder Feature Finaliser Matcher ResidualTransform EventCheck Rule",
    "core.interfaces.simulator": "Simulator OwnDetector",
    "core.interfaces.tables": (
        "Array Batch Columns Events Flag Table CORRECTED OBJECTS concatenate concatenate_tables offsets_of usable"
    ),
    "core.interfaces.task": (
        "Assessment Phase Predictor Section Setup Task Samples Blocks Evidence OUTPUTS Pace Synthetic"
    ),
    "core.model.model": "Model",
    "core.objects.clouds": "Cone Constituents",
    "core.objects.features": "Distance ParticleSum RingSum",
    "core.objects.kinematics": "ISOLATION_SHARE Kinematics isolation",
    "core.objects.masses": "PairMass",
    "core.objects.matchers": "Nearest SameEvent",
    "core.objects.stages": "CorrectedObjects CorrectedSum",
    "core.commands.apply": "ApplyError apply",
    "core.commands.check": "CheckResult PluginTests check_plugin",
    "core.commands.compare": "Comparison compare",
    "core.commands.evaluate": "Result evaluate",
    "core.commands.export": "export",
    "core.commands.load": "load",
    "core.commands.prepare": "prepare",
    "core.commands.run": "run",
    "core.commands.schema": "field_tables list_plugins schema",
    "core.commands.simulate": "simulate",
    "core.commands.train": "train",
    "core.commands.validate": "validate",
    "core.interfaces.registry": "hookimpl",
    "core.tasks.classification.task": "Classification Cut",
    "core.tasks.fixed": "Fixed",
    "core.tasks.residuals.task": "Residuals",
    "core.transforms.inputs": "Linear Log Log1p OneHot SinCos LogAbs",
    "core.transforms.residuals": "Difference SignedLog Wrapped",
    "schemas.config": "Config",
    "schemas.errors": "DataError PluginError SRError UsageError",
    "schemas.fields": "Fields FieldSpec InputTransform Schema angle field",
    "schemas.validation": "Validation",
    "schemas.values": "Part",
}
_TOOLKITS = {"simulation": "simulation", "networks": "networks", "review": "evaluation"}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("scouting-sr")
        if name in _TOOLKITS:
            return importlib.import_module(f"scouting_sr.core.{_TOOLKITS[name]}.toolkit")
        if name not in _HOMES:
            raise AttributeError(f"module 'scouting_sr' has no attribute '{name}'")
        globals()[name] = getattr(importlib.import_module(f"scouting_sr.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
