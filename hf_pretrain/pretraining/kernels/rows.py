"""A row of a float32 table as one value in numba code: `store(table, i, load(table, i, width) + rate * step)`.

A row's width is known when compiling. It is held as LLVM vectors (100 is six of 16 and one of 4), so it lives in SIMD
registers and its arithmetic is unrolled. numba's own loops spend most of such a row on alias checks and remainders.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.dispatcher import Dispatcher
from numba.core.typing import Context as Typing
from numba.core.typing import Signature
from numba.extending import intrinsic, models, overload, register_model

# All of fast-math except the assumption that nothing is NaN or infinite: a diverged run must show.
FAST = {"reassoc", "contract", "arcp", "afn", "nsz"}
_FLAGS = tuple(sorted(FAST))
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
LANES = 16

Values = Sequence[ir.Value]
# What an intrinsic returns: its signature and what emits its code, or None for types that it refuses.
Lowering = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Values], ir.Value | None]] | None


def compiled(**options: object) -> Callable[[Callable[..., object]], Dispatcher]:
    """Return an `njit` whose functions are free of the GIL, and cached on disk if there is a folder to write in."""

    def decorate(function: Callable[..., object]) -> Dispatcher:
        try:
            return njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:
            return njit(nogil=True, **options)(function)

    return decorate


class Row(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Row{width}")

    @property
    def parts(self) -> list[ir.VectorType]:
        """Powers of two only: LLVM makes poor code for any other length."""
        lengths = [LANES] * (self.width // LANES) + [length for length in (8, 4, 2, 1) if self.width & length]
        return [ir.VectorType(_FLOAT, length) for length in lengths]


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, row: Row) -> None:
        super().__init__(manager, row, ir.LiteralStructType(row.parts))


@njit(inline="always")
def scratch(rows: int, width: int) -> np.ndarray:
    """Return a table of zeros whose rows each start a cache line, which makes storing and loading one quick."""
    stride = -(-width // LANES) * LANES
    memory = np.zeros(rows * stride + LANES, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % LANES
    return memory[start : start + rows * stride].reshape(rows, stride)


def _is_table(table: types.Type) -> bool:
    return isinstance(table, types.Array) and (table.dtype, table.ndim, table.layout) == (types.float32, 2, "C")


def _addresses(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values, row: Row
) -> Iterator[ir.Value]:
    """Yield a pointer to each part of the row, from the arguments `table, index`."""
    table = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    start, offset = builder.gep(table.data, [builder.mul(index, builder.extract_value(table.shape, 1))]), 0
    for part in row.parts:
        yield builder.bitcast(builder.gep(start, [_INT(offset)]), part.as_pointer())
        offset += part.count


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{arguments[-1].type.count}f32")
    return builder.call(function, arguments, fastmath=_FLAGS)


@intrinsic(prefer_literal=True)
def load(typing: Typing, table: types.Array, index: types.Integer, width: types.Integer) -> Lowering:
    if not (_is_table(table) and isinstance(width, types.IntegerLiteral)):
        return None
    row = Row(width.literal_value)

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        addresses = _addresses(context, builder, signature, arguments, row)
        return cgutils.make_anonymous_struct(builder, [builder.load(address, align=4) for address in addresses])

    return row(table, index, width), generate


@intrinsic
def store(typing: Typing, table: types.Array, index: types.Integer, row: Row) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        for i, address in enumerate(_addresses(context, builder, signature, arguments, row)):
            builder.store(builder.extract_value(arguments[2], i), address, align=4)

    return (types.void(table, index, row), generate) if _is_table(table) else None


@intrinsic(prefer_literal=True)
def prefetch(typing: Typing, table: types.Array, index: types.Integer, width: types.Integer) -> Lowering:
    """Start bringing a row into the cache."""
    if not (_is_table(table) and isinstance(width, types.IntegerLiteral)):
        return None

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for address in _addresses(context, builder, signature, arguments, Row(width.literal_value)):
            for_writing, keep_close, is_data = _INT(1), _INT(3), _INT(1)
            builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), for_writing, keep_close, is_data])

    return types.void(table, index, width), generate


def _shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
    chosen = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(chosen))(chosen))


@intrinsic
def fold(typing: Typing, row: Row) -> Lowering:
    """Fold a row into `LANES` numbers with the same sum. Adding across lanes is slow, so `sums` does many at once."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        total = None
        for i, part in enumerate(row.parts):
            widened = (min(lane, part.count) for lane in range(LANES))  # lane `count` is the first of the zeros
            lanes = _shuffle(builder, builder.extract_value(arguments[0], i), part(None), widened)
            total = lanes if total is None else builder.fadd(total, lanes, flags=_FLAGS)
        return cgutils.make_anonymous_struct(builder, [total])

    return Row(LANES)(row), generate


@intrinsic
def sums(typing: Typing, table: types.Array, first: types.Integer) -> Lowering:
    """Sum each of the `LANES` rows from `first` on, in a table of folded rows."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        (start,) = _addresses(context, builder, signature, arguments, Row(LANES))
        rows = [builder.load(builder.gep(start, [_INT(i)]), align=4) for i in range(LANES)]
        while len(rows) > 1:  # adding each even lane to the next makes two rows fit in one
            halves = [
                [_shuffle(builder, rows[i], rows[i + 1], range(parity, 2 * LANES, 2)) for parity in (0, 1)]
                for i in range(0, len(rows), 2)
            ]
            rows = [builder.fadd(even, odd) for even, odd in halves]
        return cgutils.make_anonymous_struct(builder, rows)

    return (Row(LANES)(table, first), generate) if _is_table(table) else None


@intrinsic
def total(typing: Typing, folded: Row) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), builder.extract_value(arguments[0], 0))

    return (types.float32(folded), generate) if folded == Row(LANES) else None


@intrinsic
def sqrt(typing: Typing, row: Row) -> Lowering:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
        roots = [
            _call(builder, "sqrt", part, builder.extract_value(arguments[0], i)) for i, part in enumerate(row.parts)
        ]
        return cgutils.make_anonymous_struct(builder, roots)

    return row(row), generate


def _lane_by_lane(instruction: str) -> Callable[[Row | float, Row], Row]:
    """Make an instruction a function of two rows, or of a number, which goes into every lane, and a row."""

    def emit(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        if instruction in "<>":  # a NaN on the right survives
            return builder.select(builder.fcmp_ordered(instruction, left, right), left, right)
        return getattr(builder, instruction)(left, right, flags=_FLAGS)

    @intrinsic
    def apply(typing: Typing, left: Row | types.Number, row: Row) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Values) -> ir.Value:
            results = []
            for i, part in enumerate(row.parts):
                if isinstance(left, Row):
                    first = builder.extract_value(arguments[0], i)
                else:
                    number = context.cast(builder, arguments[0], left, types.float32)
                    lane = builder.insert_element(part(None), number, _INT(0))
                    first = _shuffle(builder, lane, lane, [0] * part.count)
                results.append(emit(builder, first, builder.extract_value(arguments[1], i)))
            return cgutils.make_anonymous_struct(builder, results)

        return row(left, row), generate

    return apply


def _define(operation: Callable[..., object], instruction: str) -> None:
    apply = _lane_by_lane(instruction)

    @overload(operation)
    def implement(left: Row | types.Number, right: Row) -> Callable[..., Row] | None:
        def run(left: Row | types.Number, right: Row) -> Row:
            return apply(left, right)

        return run if isinstance(right, Row) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
maximum, minimum = _lane_by_lane(">"), _lane_by_lane("<")


@njit(inline="always")
def exp(row: Row) -> Row | float:
    """Taylor's series at x / 32, squared five times: four digits between -8 and 8, two as far as 16, where it stops."""
    x = (1 / 32) * minimum(16, maximum(-16, row))
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + (1 / 24) * x)))
    for _ in range(5):
        power = power * power
    return power
