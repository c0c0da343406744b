"""Tells whether two classes with the same name are really the same class.

A saved model refers to its components, the subclasses of `values.Part`, by class name. A name may be defined twice for
a harmless reason, as when a plugin file is loaded twice or a notebook cell is run again. Or two different classes may
share it, and the model could then be rebuilt with the wrong one. So `Part` records a `Definition` of each subclass, and
compares them when it is saved.
"""

import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType


@dataclass(frozen=True)
class Definition:
    """The name, source file and code of a class. Running the same code again gives an equal definition."""

    name: str
    """The full name, such as "package.module:Outer.Inner"."""
    file: str | None
    """The source file, or None for a class that was defined in a notebook."""
    body: object
    """A comparable summary of the base classes, the field names and the members' code."""
    line: int = field(compare=False)
    """The line number, which is used only in messages."""

    def __str__(self) -> str:
        return f"{self.name} (line {self.line} of {self.file or 'a cell'})"

    @classmethod
    def of(cls, new_class: type) -> "Definition | None":
        """Describe a class that is being created. Returns None if cloudpickle is rebuilding it from a pickle.

        cloudpickle sends classes to worker processes. It first makes an empty class, which there is no point in
        describing. Later it either discards that class, or fills in the attributes of the original.
        """
        frame = _creating_frame()
        if frame.f_globals.get("__name__", "").startswith("cloudpickle"):
            return None
        members = {name: _summary(member) for name, member in vars(new_class).items()}
        bases = [base.__qualname__ for base in new_class.__mro__[1:]]
        fields = list(inspect.get_annotations(new_class))
        return cls(
            name=f"{new_class.__module__}:{new_class.__qualname__}",
            file=frame.f_globals.get("__file__"),
            body=(bases, fields, members),
            line=frame.f_lineno,
        )


def _creating_frame() -> FrameType:
    """The first caller that is not part of Python's or pydantic's machinery for making classes."""
    machinery = ("_creating_frame", "of", "__init_subclass__", "__new__", "new_class", "create_model")
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_code.co_name in machinery and frame.f_back is not None:
        frame = frame.f_back
    return frame


def _summary(value: object) -> object:
    """The instructions and constants of a class's member, without line numbers or addresses."""
    if isinstance(value, classmethod | staticmethod):
        return _summary(value.__func__)
    if isinstance(value, property):
        return _summary(value.fget)
    if isinstance(value, FunctionType):
        return _summary(value.__code__), _summary(value.__defaults__), _closure_values(value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _summary(value.co_consts)
    if isinstance(value, tuple):
        return [_summary(item) for item in value]
    if isinstance(value, int | float | str):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)


def _closure_values(function: FunctionType) -> list[object]:
    """Summarise a method's closure: the variables that it uses of the function in which its class was defined."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            value = cell.cell_contents
            # A function's closure may contain that same function. Taking only its code avoids endless recursion.
            values.append(_summary(value.__code__ if isinstance(value, FunctionType) else value))
    return values
