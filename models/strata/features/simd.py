"""The encoder's innermost step, in LLVM's vector instructions.

Numba's vectoriser finds neither the transposition nor the paired 16-bit multiplication, which
together are most of the encoder's speed. LLVM lowers these vectors for any processor, and the
arithmetic is in integers, so every processor gives the same result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PAIR_COUNT = 25
"""A patch's 49 bytes are multiplied two at a time."""
PAIRED_BYTE_OFFSETS = [
    4 * (pair // 2) + pair % 2 + 2 * half for pair in range(PAIR_COUNT) for half in (0, 1)
]
"""The patch byte that each filter value multiplies. The last is past the patch; its value is 0."""
READ_BYTES = 64
"""How far past a patch's start is read."""
BATCH_SIZE = 16
"""Patches scored at once."""
FILTER_GROUP_SIZE = 9
"""Filters scored at once: their sums stay in registers."""
MAX_FILTERS = 32
"""A filter's index is stored in the lowest bits of its score, which hold only rounding error."""

_INT, _SHORT = ir.IntType(32), ir.IntType(16)
_MULTIPLIERS = (
    ("+avx512bw", 16, "llvm.x86.avx512.pmaddw.d.512"),
    ("+avx2", 8, "llvm.x86.avx2.pmadd.wd"),
    ("", 4, None),
)
"""A processor feature, the patches in one of its vectors, and its paired multiplication."""


@intrinsic
def find_best_filters(_: Any, pixels: Any, starts: Any, first: Any, filters: Any, best: Any) -> Any:
    """For i in first .. first + BATCH: best[i] is the filter that best fits pixels[starts[i]:].

    `filters` is contiguous (groups, PAIRS, FILTER_GROUP, 2) int16; `starts` and `best` are uint32.
    Ties go to the lowest index.
    """

    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def get_array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, values[position])

        features = context.codegen().magic_tuple()[2]
        emitter = _VectorEmitter(
            builder, *next(rest for name, *rest in _MULTIPLIERS if name in features)
        )
        groups = builder.trunc(builder.extract_value(get_array(3).shape, 0), _INT)
        start = builder.trunc(values[2], _INT)
        stop = builder.add(start, _INT(BATCH_SIZE))
        with cgutils.for_range_slice(builder, start, stop, _INT(emitter.lanes), _INT) as (
            patch_index,
            _,
        ):
            words = emitter.gather_patches(
                get_array(0).data, emitter.get_pointer(get_array(1).data, patch_index)
            )
            best_indices = emitter.argmax(words, get_array(3).data, groups)
            builder.store(
                best_indices,
                emitter.get_pointer(get_array(4).data, patch_index, emitter.ints),
                align=4,
            )

    return types.void(pixels, starts, types.intp, filters, best), generate_code


class _VectorEmitter:
    """Emits instructions. Each lane of a vector belongs to one patch."""

    def __init__(self, builder: ir.IRBuilder, lanes: int, multiplier: str | None) -> None:
        self._builder, self.lanes, self._multiplier = builder, lanes, multiplier
        self.ints, self._shorts = ir.VectorType(_INT, lanes), ir.VectorType(_SHORT, 2 * lanes)

    def get_pointer(
        self, base: ir.Value, offset: int | ir.Value, element_type: ir.Type = _INT
    ) -> ir.Value:
        """Return a pointer to `element_type`, `offset` 32-bit words after `base`."""
        words = self._builder.bitcast(base, _INT.as_pointer())
        index = _INT(offset) if isinstance(offset, int) else offset
        return self._builder.bitcast(self._builder.gep(words, [index]), element_type.as_pointer())

    def gather_patches(self, pixels: ir.Value, starts: ir.Value) -> list[ir.Value]:
        """Load the patches, transposed into one vector for every four of their bytes."""
        builder, lanes = self._builder, range(self.lanes)
        patches = [
            builder.gep(pixels, [builder.load(self.get_pointer(starts, lane))]) for lane in lanes
        ]
        words = []
        for word in range(0, READ_BYTES // 4, self.lanes):
            rows = [
                builder.load(self.get_pointer(patch, word, self.ints), align=1) for patch in patches
            ]
            distance = self.lanes
            while distance := distance // 2:
                firsts = [self.lanes + n - distance if n & distance else n for n in lanes]
                seconds = [n + distance for n in firsts]
                for low in (row for row in lanes if not row & distance):
                    a, b = rows[low], rows[low + distance]
                    rows[low] = self._shuffle(a, b, firsts)
                    rows[low + distance] = self._shuffle(a, b, seconds)
            words += rows
        return words

    def argmax(self, words: list[ir.Value], filters: ir.Value, groups: ir.Value) -> ir.Value:
        """Return the index of the highest-scoring filter in each lane."""
        builder, low_bits = self._builder, self.ints(MAX_FILTERS - 1)
        even_bytes = self.ints(0x00FF00FF)
        pairs = [
            builder.and_(builder.lshr(words[pair // 2], self.ints(8 * (pair % 2))), even_bytes)
            for pair in range(PAIR_COUNT)
        ]
        top = cgutils.alloca_once_value(builder, self.ints(-(2**31)))
        with cgutils.for_range(builder, groups, intp=_INT) as loop:
            first = builder.mul(loop.index, _INT(FILTER_GROUP_SIZE))
            highest = builder.load(top)
            group = self.get_pointer(filters, builder.mul(first, _INT(PAIR_COUNT)))
            for member, score in enumerate(self._compute_scores(pairs, group)):
                index = self._broadcast(builder.add(first, _INT(member)))
                ranked = builder.xor(builder.or_(score, low_bits), index)
                highest = builder.select(builder.icmp_signed(">", ranked, highest), ranked, highest)
            builder.store(highest, top)
        return builder.and_(builder.xor(builder.load(top), low_bits), low_bits)

    def _compute_scores(self, pairs: list[ir.Value], group: ir.Value) -> list[ir.Value]:
        builder = self._builder
        sums = [self.ints(0)] * FILTER_GROUP_SIZE
        for pair, values in enumerate(pairs):
            for member, total in enumerate(sums):
                weights = builder.load(
                    self.get_pointer(group, pair * FILTER_GROUP_SIZE + member), align=2
                )
                sums[member] = builder.add(
                    total, self._multiply_pairs(values, self._broadcast(weights))
                )
        return sums

    def _multiply_pairs(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """In each lane, the dot product of two pairs."""
        builder = self._builder
        shorts = [builder.bitcast(vector, self._shorts) for vector in (left, right)]
        if self._multiplier:
            signature = ir.FunctionType(self.ints, [self._shorts, self._shorts])
            multiply = cgutils.get_or_insert_function(builder.module, signature, self._multiplier)
            return builder.call(multiply, shorts)
        products = builder.mul(
            *(builder.sext(v, ir.VectorType(_INT, 2 * self.lanes)) for v in shorts)
        )
        even, odd = (self._shuffle(products, products, range(n, 2 * self.lanes, 2)) for n in (0, 1))
        return builder.add(even, odd)

    def _broadcast(self, value: ir.Value) -> ir.Value:
        first = self._builder.insert_element(self.ints(None), value, _INT(0))
        return self._shuffle(first, first, [0] * self.lanes)

    def _shuffle(self, a: ir.Value, b: ir.Value, lanes: range | list[int]) -> ir.Value:
        return self._builder.shuffle_vector(a, b, self.ints(list(lanes)))
