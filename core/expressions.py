"""Parses and evaluates formulas on columns, such as "Jet_pt / 1000" or "pt > 20 && abs(eta) < 2.5".

Users write such expressions in layouts (the TOML files that say how each input is read from a file's branches), and
plugins write them in their object types, for cuts and derived inputs. `parse(text)` returns a callable `Expression`.

Text is parsed with `ast` and walked by the code below, which knows only numbers, names, operators and the
functions of `FUNCTIONS`. It is never compiled or passed to `eval`. The same expression runs on numpy and torch.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from scouting_sr.schemas import limits
from scouting_sr.schemas.errors import UsageError, suggest

CONSTANTS = {"pi": math.pi, "missing": math.nan, "true": True, "false": False}
"""Names with a fixed value. `missing` marks a value as absent on purpose, as in where(x == -999, missing, x)."""
REDUCTIONS = {"count": 1, "sum": 1, "first": 2}
"""Functions from a collection's rows to one value per event, with their numbers of arguments."""

_GEV_PER_TESLA_CM = 0.0029979
"""pt = this * B * R, for a unit charge on a circle of radius R."""


def wrap(angle: Any, xp: Any = np) -> Any:
    """Return an angle in radians, moved into [-pi, pi] by whole turns. One that is already there is not changed.

    Args:
        angle: a number or an array.
        xp: the module of the array, numpy or torch.

    >>> round(float(wrap(3.5)), 4)
    -2.7832
    """
    return angle - math.tau * xp.round(angle / math.tau)


def bend(xp: Any, pt: Any, eta: Any, field: Any, radius: Any, z: Any) -> Any:
    """Return how far in azimuth a particle of unit charge is bent on its way from the origin to the calorimeter.

    Args:
        xp: the module of the arrays, numpy or torch.
        pt: in GeV.
        eta: the pseudorapidity.
        field: the solenoid's field in tesla.
        radius: of the barrel, in cm.
        z: the distance of the endcaps, in cm.
    """
    # The path is a helix of radius R. Seen from the origin, its azimuth has changed by asin(r / 2R) at the transverse
    # distance r, and by z / (2R sinh(eta)) at the distance z along the beam. The smaller angle is reached first.
    inverse_diameter = _GEV_PER_TESLA_CM * field / (2 * pt)
    to_barrel = xp.asin(xp.clip(inverse_diameter * radius, -1, 1))
    to_endcap = inverse_diameter * z / xp.clip(xp.abs(xp.sinh(eta)), 1e-6, None)
    return xp.minimum(to_barrel, to_endcap)


def _array_function(name: str) -> Callable[..., Any]:
    """Return the function that numpy and torch both have under this name."""
    return lambda xp, *arguments: getattr(xp, name)(*arguments)


_ONE_ARGUMENT = "abs sqrt exp log log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh sign floor"
FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, _array_function(name)) for name in _ONE_ARGUMENT.split()},
    "atan2": (2, _array_function("atan2")),
    "min": (2, _array_function("minimum")),
    "max": (2, _array_function("maximum")),
    "hypot": (2, lambda xp, a, b: xp.sqrt(a * a + b * b)),
    "where": (3, lambda xp, condition, a, b: xp.where(condition != 0, a, b)),
    "wrap": (1, lambda xp, angle: wrap(angle, xp)),
    "bend": (5, bend),
}
"""For each function: its number of arguments, and its implementation, which takes the array module first."""

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_BITWISE = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_OPERATORS: dict[type, Callable[..., Any]] = {**_ARITHMETIC, **_BITWISE, **_COMPARISONS}  # type: ignore[dict-item]
_ROOT_SPELLINGS = {"&&": " and ", "||": " or ", "!": " not "}

Lookup = Callable[[str], Any]
"""Returns the column of a name."""

Reduce = Callable[[str, "Expression", Any], Any]
"""Computes count, sum or first. It takes that name, the inner expression, and the default for an empty event."""


class Expression:
    """An expression that has been parsed and checked. Make one with `parse`, and call it with the columns.

    Attributes:
        text: the expression, with its white space tidied.
        names: all columns that it reads.
        row_names: the columns that it reads outside any reduction, such as sum(...).
        marks_missing: whether it can give the constant `missing`.
    """

    def __init__(self, text: str) -> None:
        self.text = " ".join(text.split())
        if len(self.text) > limits.EXPRESSION_LENGTH:
            raise self._error(f"is longer than the limit of {limits.EXPRESSION_LENGTH} characters")
        self._quoted: dict[str, str] = {}  # The name in backticks that each placeholder stands for.
        source = re.sub(r"`([^`]+)`|&&|\|\||!(?!=)", self._as_python, self.text).strip()
        if not source:
            raise self._error("is empty", "Remove the line, or write false.")
        if "#" in source:
            raise self._error("holds '#'")
        try:
            self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self._error(
                "cannot be parsed", "A branch name with unusual characters goes in `backticks`."
            ) from None
        self._names_seen: dict[str, None] = {}  # Used as an ordered set.
        self._reductions: dict[ast.AST, Expression] = {}
        self._check(self._tree, 0)
        self.row_names = tuple(name for name in self._names_seen if name not in CONSTANTS)
        reduced = (name for inner in self._reductions.values() for name in inner.names)
        self.names: tuple[str, ...] = tuple(dict.fromkeys([*self.row_names, *reduced]))
        self.marks_missing = "missing" in self._names_seen

    @property
    def is_name(self) -> bool:
        """Whether the whole expression is the name of one column."""
        return self._name(self._tree) in self.names

    def terms(self) -> list["Expression"]:
        """Return the operands of a top-level `and`, or this expression alone."""
        if isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.And):
            return [self._subexpression(value) for value in self._tree.values]
        return [self]

    def __call__(self, columns: Mapping[str, Any] | Lookup, xp: Any = np, reduce: Reduce | None = None) -> Any:
        """Evaluate the expression.

        Args:
            columns: the arrays by name, as a mapping or as a function.
            xp: the module of the arrays, numpy or torch.
            reduce: computes count, sum and first. Without it, an expression that uses them raises UsageError.
        """
        lookup = columns.__getitem__ if isinstance(columns, Mapping) else columns
        try:
            with np.errstate(all="ignore"):
                return self._value(self._tree, lookup, xp, reduce)
        except (TypeError, ArithmeticError) as error:
            remedy = "Bit operators need integers, and a whole number must fit its branch's type."
            raise self._error(f"cannot be computed ({str(error)[:80]})", remedy) from None

    def _error(self, problem: str, remedy: str = "docs/layouts.md lists what an expression may hold.") -> UsageError:
        shown = self.text if len(self.text) <= 120 else self.text[:120] + "..."
        return UsageError(f"The expression '{shown}' {problem}.", remedy)

    def _as_python(self, match: re.Match[str]) -> str:
        """Turn ROOT's && || ! into Python's words, and a name in backticks into a placeholder that Python can parse."""
        if match[1] is None:
            return _ROOT_SPELLINGS[match[0]]
        placeholder = f"_quoted{len(self._quoted)}_"
        self._quoted[placeholder] = match[1]
        return f" {placeholder} "

    def _subexpression(self, node: ast.AST) -> "Expression":
        """Return a part of this expression as one of its own, with the names in backticks put back."""

        def in_backticks(placeholder: re.Match[str]) -> str:
            return f"`{self._quoted.get(placeholder[0], placeholder[0])}`"

        return parse(re.sub(r"_quoted\d+_", in_backticks, ast.unparse(node)))

    def _name(self, node: ast.AST) -> str | None:
        """Return the name that a node spells, with any dots, or None if it is not a name."""
        members = ""
        while isinstance(node, ast.Attribute):
            members = f".{node.attr}{members}"
            node = node.value
        if not isinstance(node, ast.Name):
            return None
        return self._quoted.get(node.id, node.id) + members

    def _check(self, node: ast.AST, depth: int) -> None:
        """Raise unless the node and all its children are allowed arithmetic, and record the names that they read."""
        if depth > limits.EXPRESSION_DEPTH:
            raise self._error(f"is nested deeper than the limit of {limits.EXPRESSION_DEPTH}")
        if name := self._name(node):
            self._names_seen[name] = None
            return
        match node:
            case ast.Constant(value=int() | float()):
                operands = []
            case ast.BinOp(op=ast.BitXor()):
                raise self._error("uses ^", "Write ** for a power.")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                operands = [left, right]
            case ast.UnaryOp(ast.USub() | ast.UAdd() | ast.Not(), operand):
                operands = [operand]
            case ast.BoolOp(_, values):
                operands = values
            case ast.Compare(left, ops, others) if all(type(op) in _OPERATORS for op in ops):
                operands = [left, *others]
                self._check_precedence(node, operands)
            case ast.Call(ast.Name(function), arguments, []):
                operands = arguments
                self._check_call(function, len(arguments))
                if function in REDUCTIONS:
                    self._reductions[node] = self._reduction(arguments[0])
                    operands = arguments[1:]
            case _:
                raise self._error(f"holds something other than arithmetic ({type(node).__name__})")
        for operand in operands:
            self._check(operand, depth + 1)

    def _reduction(self, node: ast.AST) -> "Expression":
        """Return the checked expression inside a reduction."""
        inside = list(ast.walk(node))
        if len(inside) > 2 * limits.EXPRESSION_DEPTH:
            raise self._error("reduces too long an expression")
        if any(isinstance(call, ast.Call) and self._name(call.func) in REDUCTIONS for call in inside):
            raise self._error("has one reduction inside another")
        return self._subexpression(node)

    def _check_precedence(self, node: ast.Compare, operands: list[ast.expr]) -> None:
        """Refuse `a > 1 & b < 2`, which means `a > (1 & b) < 2` to Python."""
        for operand in operands:
            is_bitwise = isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr)
            # An operand in parentheses starts after the comparison does, and ends before it.
            reaches_an_end = operand.col_offset == node.col_offset or operand.end_col_offset == node.end_col_offset
            if is_bitwise and (reaches_an_end or len(operands) > 2):
                raise self._error("mixes & or | with a comparison", "Write 'and' or 'or', or add parentheses.")

    def _check_call(self, function: str, given: int) -> None:
        known = {name: arity for name, (arity, _) in FUNCTIONS.items()} | REDUCTIONS
        if function not in known:
            remedy = f"{suggest(function, known)} The functions are: {', '.join(sorted(known))}.".strip()
            raise self._error(f"calls the unknown function '{function}'", remedy)
        if given != known[function]:
            raise self._error(f"gives {function} {given} arguments, and it takes {known[function]}")

    def _value(self, node: Any, lookup: Lookup, xp: Any, reduce: Reduce | None) -> Any:
        """Evaluate one node of the syntax tree."""

        def value(child: ast.AST) -> Any:
            return self._value(child, lookup, xp, reduce)

        def array(child: ast.AST) -> Any:
            result = value(child)
            return xp.asarray(result) if isinstance(result, int | float) else result

        if name := self._name(node):
            return CONSTANTS[name] if name in CONSTANTS else lookup(name)
        match node:
            case ast.Constant(number):
                return _at_most_64_bits(number)
            case ast.BinOp(left, op, right):
                return _at_most_64_bits(_binary(type(op), value(left), value(right)))
            case ast.UnaryOp(ast.Not(), operand):
                return value(operand) == 0
            case ast.UnaryOp(op, operand):
                sign = -1 if isinstance(op, ast.USub) else 1
                return _at_most_64_bits(value(operand) * sign)
            case ast.BoolOp(op, values):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return functools.reduce(join, (value(v) != 0 for v in values))
            case ast.Compare(left, ops, others):
                sides = [value(side) for side in (left, *others)]
                results = (_OPERATORS[type(op)](a, b) for op, a, b in zip(ops, sides, sides[1:], strict=False))
                return functools.reduce(operator.and_, results)
        # `_check` has made sure that any other node is a call of a known function or reduction.
        if node not in self._reductions:
            _, function = FUNCTIONS[node.func.id]
            return function(xp, *map(array, node.args))
        if reduce is None:
            raise self._error(f"uses {node.func.id}(), which needs a collection")
        default = value(node.args[1]) if len(node.args) > 1 else 0
        return reduce(node.func.id, self._reductions[node], default)


def _at_most_64_bits(x: Any) -> Any:
    """Turn a whole number that no 64-bit type holds into a float."""
    return float(x) if isinstance(x, int) and not -(2**63) <= x < 2**64 else x


def _binary(op: type, a: Any, b: Any) -> Any:
    """Apply a binary operator to numbers or arrays."""
    if isinstance(a, int | float) and isinstance(b, int | float) and op in (ast.Pow, ast.LShift):
        # Python's own integers would grow without bound, and a negative base would turn complex.
        return float(np.float64(a) ** b) if op is ast.Pow else int(np.uint64(a) << np.uint64(b))
    if op in _ARITHMETIC:
        # Boolean arrays become 0 and 1. A power is computed in floats, since integers refuse negative exponents.
        a, b = (x * 1 if str(getattr(x, "dtype", "")).endswith("bool") else x for x in (a, b))
        a = a * 1.0 if op is ast.Pow else a
    return _OPERATORS[op](a, b)


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Return the checked expression, or raise UsageError with what is wrong in it."""
    return Expression(text)
