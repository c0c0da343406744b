"""Short float32 vectors for numba loops, on which the processor works with single instructions (SIMD).

Think of a `Vector` as a numpy array of 16, 32 or 64 floats that lives in the processor's registers and not in memory.
Its elements are called lanes. `+`, `-` and `*` work lane by lane, and each function here has a numpy equivalent:

    broadcast(x, width)             np.full(width, x)
    load(array, start, width)       array.flat[start : start + width]
    store(array, start, vector)     array.flat[start : start + len(vector)] = vector
    element(array, index)           array.flat[index]
    where_greater(a, b, x, y)       np.where(a > b, x, y)
    rint(vector)                    np.rint(vector)
    sum_lanes(vector)               vector.sum()

numba can vectorise an innermost loop by itself, but it writes the results to memory after each such loop. A `Vector`
is an ordinary variable, so a running sum stays in registers through several nested loops. LLVM, numba's compiler,
splits it into whatever registers the processor has, so the same code runs everywhere.

The functions can be called only from compiled code. A width must be a constant there. Arrays must be C-contiguous, and
nothing checks bounds: `operations` checks the arguments before any loop sees them.

The compiled loops in this folder are written with these functions.

Each function is a numba intrinsic. It is called at compile time with the types of its arguments, and returns its
signature and a function `emit` that writes its LLVM instructions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
"""The lanes of the shortest vector. The compiled loops need a number of channels that is a multiple of this."""

_FLOAT32_BYTES = 4
"""The only alignment that is promised to LLVM, so that a vector may start at any element."""


class Vector(types.Type):  # type: ignore[misc]
    """The numba type of `width` float32 values."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba to represent a `Vector` by LLVM's vector type."""

    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(manager, vector_type, ir.VectorType(ir.FloatType(), vector_type.width))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic that sees the values of constant arguments, since a width is part of a type."""
    function: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return function


def _element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Return the address of `array.flat[index]`."""
    first_element = cgutils.create_struct_proxy(array_type)(context, builder, value=array).data
    return builder.gep(first_element, [index])


@_intrinsic
def broadcast(_: Any, value_type: Any, width_type: Any) -> Any:
    """broadcast(value, width): return a vector with the value in every lane."""
    vector_type = Vector(width_type.literal_value)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        int32 = ir.IntType(32)
        undefined = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
        in_lane_zero = builder.insert_element(undefined, arguments[0], int32(0))
        all_from_lane_zero = ir.Constant(ir.VectorType(int32, vector_type.width), None)
        return builder.shuffle_vector(in_lane_zero, undefined, all_from_lane_zero)

    return vector_type(types.float32, width_type), emit


@_intrinsic
def load(_: Any, array_type: Any, start_type: Any, width_type: Any) -> Any:
    """load(array, start, width): return `width` consecutive elements of the flattened array."""
    vector_type = Vector(width_type.literal_value)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, start, _ = arguments
        address = _element_pointer(context, builder, array_type, array, start)
        vector_address = builder.bitcast(address, context.get_value_type(vector_type).as_pointer())
        return builder.load(vector_address, align=_FLOAT32_BYTES)

    return vector_type(array_type, types.intp, width_type), emit


@_intrinsic
def store(_: Any, array_type: Any, start_type: Any, vector_type: Any) -> Any:
    """store(array, start, vector): write the lanes to consecutive elements of the flattened array."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        array, start, vector = arguments
        address = _element_pointer(context, builder, array_type, array, start)
        vector_address = builder.bitcast(address, vector.type.as_pointer())
        builder.store(vector, vector_address, align=_FLOAT32_BYTES)

    return types.void(array_type, types.intp, vector_type), emit


@_intrinsic
def element(_: Any, array_type: Any, index_type: Any) -> Any:
    """element(array, index): return one element of the flattened array, without the test for a negative index."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        array, index = arguments
        return builder.load(_element_pointer(context, builder, array_type, array, index))

    return array_type.dtype(array_type, types.intp), emit


@_intrinsic
def where_greater(_: Any, a_type: Any, b_type: Any, x_type: Any, y_type: Any) -> Any:
    """where_greater(a, b, x, y): return x in the lanes where a > b, and y in the others, also where either is NaN."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        a, b, x, y = arguments
        return builder.select(builder.fcmp_ordered(">", a, b), x, y)

    return a_type(a_type, b_type, x_type, y_type), emit


@_intrinsic
def sum_lanes(_: Any, vector_type: Any) -> Any:
    """sum_lanes(vector): return the sum of the lanes, added in the order that is fastest."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (vector,) = arguments
        float32 = ir.FloatType()
        name = f"llvm.vector.reduce.fadd.v{vector_type.width}f32"
        function = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(float32, [float32, vector.type]), name
        )
        return builder.call(function, [float32(0), vector], fastmath=("reassoc", "nsz"))

    return types.float32(vector_type), emit


@_intrinsic
def rint(_: Any, vector_type: Any) -> Any:
    """rint(vector): round each lane to the nearest whole number."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (vector,) = arguments
        name = f"llvm.rint.v{vector_type.width}f32"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(vector.type, [vector.type]), name)
        return builder.call(function, [vector])

    return vector_type(vector_type), emit


def _define_operator(python_operator: Any, llvm_instruction: str) -> None:
    """Make an arithmetic operator work lane by lane on two vectors of one width."""

    def result_type(a_type: Any, b_type: Any) -> Vector | None:
        return a_type if isinstance(a_type, Vector) and a_type == b_type else None

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        # "contract" lets LLVM fuse a * b + c into one instruction.
        return getattr(builder, llvm_instruction)(*arguments, flags=("contract",))

    type_callable(python_operator)(lambda _: result_type)
    lower_builtin(python_operator, Vector, Vector)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
