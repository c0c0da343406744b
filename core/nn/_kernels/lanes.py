"""Short vectors of float32 as a numba type, so that a loop can keep its sums in registers.

numba's own vectoriser works on one innermost loop at a time, and writes its results back to memory after each.
LLVM splits these vectors into whatever registers the processor has. Arrays must be C-contiguous, an index counts
elements from the array's start, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

NARROWEST = 16
"""The compiled loops take tensors whose channels are a multiple of this."""


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes({width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.width))


def _intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(definition)


def _pointer(context: Any, builder: Any, array_type: Any, arguments: Any, kind: Lanes) -> Any:
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), context.get_value_type(kind).as_pointer())


@_intrinsic
def _splat(_: Any, value: Any, width: Any) -> Any:
    kind = Lanes(width.literal_value)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        empty, whole = ir.Constant(context.get_value_type(kind), ir.Undefined), ir.IntType(32)
        first = builder.insert_element(empty, arguments[0], whole(0))
        return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(whole, kind.width), None))

    return kind(types.float32, width), emit


@_intrinsic
def _load(_: Any, array: Any, index: Any, width: Any) -> Any:
    kind = Lanes(width.literal_value)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, array, arguments, kind), align=4)

    return kind(array, types.intp, width), emit


@_intrinsic
def _store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, array, arguments, value), align=4)

    return types.void(array, types.intp, value), emit


@_intrinsic
def _item(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), emit


@_intrinsic
def _where_above(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return a(a, b, then, otherwise), emit


@_intrinsic
def _total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType(), arguments[0].type])
        reduce = cgutils.get_or_insert_function(builder.module, signature, f"llvm.vector.reduce.fadd.v{value.width}f32")
        return builder.call(reduce, [ir.FloatType()(0), arguments[0]], fastmath=("reassoc", "nsz"))

    return types.float32(value), emit


@_intrinsic
def _rounded(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(arguments[0].type, [arguments[0].type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, f"llvm.rint.v{value.width}f32"), arguments
        )

    return value(value), emit


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, Lanes) and a == b else None)
    lower_builtin(operation, Lanes, Lanes)(
        lambda _, builder, __, arguments: getattr(builder, instruction)(*arguments, flags=("contract",))
    )


for _operation, _instruction in {operator.add: "fadd", operator.sub: "fsub", operator.mul: "fmul"}.items():
    _define(_operation, _instruction)

splat: Callable[[Any, int], Any] = _splat
"""splat(value, width): the value in every lane. A width is a constant of the compiled function."""
load: Callable[[Any, int, int], Any] = _load
"""load(array, index, width)"""
store: Callable[[Any, int, Any], None] = _store
"""store(array, index, lanes)"""
item: Callable[[Any, int], Any] = _item
"""item(array, index): one element."""
where_above: Callable[[Any, Any, Any, Any], Any] = _where_above
"""where_above(a, b, then, otherwise), lane by lane."""
rounded: Callable[[Any], Any] = _rounded
"""rounded(lanes): to the nearest whole number."""
total: Callable[[Any], Any] = _total
"""total(lanes): their sum."""
