"""A row of a float32 table as one value in numba code: `store(table, i, load(table, i, width) + rate * step)`.

A row is an LLVM vector of a width known when compiling, so it lives in SIMD registers and its arithmetic is fully
unrolled. numba's own loops would spend most of a 100-wide row on alias checks and remainders.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

# All of fast-math except the assumption that nothing is NaN or infinite: a diverged run must show.
FAST = {"reassoc", "contract", "arcp", "afn", "nsz"}
_FLAGS = tuple(sorted(FAST))
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Row(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Row{width}")

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(_FLOAT, self.width)


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, row.vector)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, row: Row) -> Any:
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(table.data, [builder.mul(index, index.type(row.width))]), row.vector.as_pointer())


def _is_table(table: Any) -> bool:
    return isinstance(table, types.Array) and (table.dtype, table.ndim, table.layout) == (types.float32, 2, "C")


@intrinsic(prefer_literal=True)
def load(typing: Any, table: Any, index: Any, width: Any) -> Any:
    if not (_is_table(table) and isinstance(width, types.IntegerLiteral)):
        return None
    row = Row(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, row), align=4)

    return row(table, index, width), generate


@intrinsic
def store(typing: Any, table: Any, index: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, row), align=4)

    return (types.void(table, index, row), generate) if _is_table(table) else None


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, table: Any, index: Any, width: Any) -> Any:
    """Start bringing a row into the cache."""
    if not (_is_table(table) and isinstance(width, types.IntegerLiteral)):
        return None
    row = Row(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = builder.bitcast(_address(context, builder, signature, arguments, row), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for offset in range(0, 4 * row.width, 64):
            builder.call(function, [builder.gep(start, [_INT(offset)]), _INT(1), _INT(3), _INT(1)])  # to write; data

    return types.void(table, index, width), generate


def _call(builder: Any, name: str, result: ir.Type, row: Row, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{row.width}f32")
    return builder.call(function, arguments, fastmath=_FLAGS)


@intrinsic
def dot(typing: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, left, _FLOAT(0), builder.fmul(*arguments, flags=_FLAGS))

    return types.float32(left, right), generate


@intrinsic
def sqrt(typing: Any, row: Any) -> Any:
    return row(row), lambda context, builder, signature, arguments: _call(builder, "sqrt", row.vector, row, *arguments)


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    """`row op row`, and `number op row` with the number in every lane."""

    @intrinsic
    def apply(typing: Any, left: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = arguments[0]
            if not isinstance(left, Row):
                number = context.cast(builder, first, left, types.float32)
                lane = builder.insert_element(row.vector(None), number, _INT(0))
                first = builder.shuffle_vector(lane, lane, ir.VectorType(_INT, row.width)(None))
            return getattr(builder, instruction)(first, arguments[1], flags=_FLAGS)

        return row(left, row), generate

    @overload(operation, inline="always")
    def implement(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if isinstance(right, Row) else None


for _operation, _instruction in {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define(_operation, _instruction)
