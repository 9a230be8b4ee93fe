"""The kernel language's built-in functions. None of them accesses memory outside its arrays with a visible effect."""

from collections.abc import Buffer, Callable
from typing import Any, cast

from mapfold.native.declarations import InlineInstructions, SpecialForm
from mapfold.native.language import Array, Borrowed, Object, c_function, inline_kernel, int32, uint8

WORD_BYTES = 8
VECTOR_BYTES = 32


def _special_form[F: Callable[..., Any]](function: F) -> F:
    return cast(F, SpecialForm(function))


def _instructions[F: Callable[..., Any]](*lines: str) -> Callable[[F], F]:
    return lambda function: cast(Any, InlineInstructions(function, "\n".join(lines)))


@_special_form
def stack_array[T](item_type: type[T], length: int) -> Array[T]:
    """Return an uninitialized array of a constant `length`, which is valid until the calling kernel returns."""


@_special_form
def view_array[T](array: Array[Any], item_type: type[T] | Array[T]) -> Array[T]:
    """Reinterpret `array` as elements of `item_type`, or of the element type of an array. A partial one is dropped."""


@_special_form
def get_item_size(item_type: type[Any] | Array[Any]) -> int:
    """Return the size in bytes of an element of `item_type`, or of an element of an array."""


@_special_form
def call_object(function: Borrowed, *arguments: Borrowed) -> Object:
    """Call the Python `function` with `arguments`."""


@_special_form
def get_null() -> Borrowed:
    """Return the null reference, for which `is None` is true. `None` itself converts to Python's None."""


@_special_form
def raise_pending_error() -> None:
    """Raise the Python exception that a C API function has set."""


def as_array(data: Buffer) -> Array[uint8]:
    """Return `data` unchanged, for the type checker. Python and kernels can both call this."""
    return cast("Array[uint8]", data)  # Quoted, since subscripting takes 1 µs.


@_instructions("%result = getelementptr i8, ptr $value, i64 0")
def borrow(value: Borrowed) -> Borrowed:
    """Return `value` as a `Borrowed`, which a tuple, an array or a field can store."""


@_instructions(
    f"%field = getelementptr i8, ptr $value, i64 {object.__basicsize__ - WORD_BYTES}", "%result = load ptr, ptr %field"
)
def get_type(value: Borrowed) -> Borrowed:
    """Return the type of `value`, which can be compared with a class: `get_type(value) is str`."""


@_instructions("%result = ptrtoint ptr $value to i64")
def get_object_id(value: Borrowed) -> int: ...


@_instructions("%result = insertvalue {ptr, i64} $array, i64 $length, 1")
def assume_length[T](array: Array[T], length: int) -> Array[T]:
    """Return `array`, the result of a C function, with the `length` that the function has reported."""


@_instructions(
    "%address = getelementptr i8, ptr $value, i64 $offset",
    "%array = insertvalue {ptr, i64} poison, ptr %address, 0",
    "%result = insertvalue {ptr, i64} %array, i64 $size, 1",
)
def view_object(value: Borrowed, offset: int, size: int) -> Array[uint8]:
    """Return `size` bytes at `offset` in the memory of `value`, whose layout the caller has verified."""


@_instructions("%result = call i64 @llvm.expect.i64(i64 $condition, i64 1)")
def is_likely(condition: bool) -> bool:
    """Return `condition`, and optimize for its being true."""


@_instructions("%result = call i64 @llvm.cttz.i64(i64 $value, i1 false)")
def count_trailing_zeros(value: int) -> int: ...


@_instructions("%result = call i64 @llvm.ctlz.i64(i64 $value, i1 false)")
def count_leading_zeros(value: int) -> int: ...


@_instructions("%result = call i64 @llvm.ctpop.i64(i64 $value)")
def count_set_bits(value: int) -> int: ...


@_instructions("%result = call i64 @llvm.bswap.i64(i64 $value)")
def swap_bytes(value: int) -> int: ...


@_instructions("%count = and i64 $bit_count, 63", "%result = lshr i64 $value, %count")
def shift_right_unsigned(value: int, bit_count: int) -> int: ...


@_instructions("%is_below = icmp ult i64 $left, $right", "%result = zext i1 %is_below to i64")
def is_below_unsigned(left: int, right: int) -> bool: ...


@_instructions("%nonzero = call i64 @llvm.umax.i64(i64 $divisor, i64 1)", "%result = udiv i64 $dividend, %nonzero")
def divide_unsigned(dividend: int, divisor: int) -> int:
    """Return the unsigned quotient. A `divisor` of 0 counts as 1."""


@_instructions(
    "%left = zext i64 $left to i128",
    "%right = zext i64 $right to i128",
    "%product = mul i128 %left, %right",
    "%high = lshr i128 %product, 64",
    "%result = trunc i128 %high to i64",
)
def multiply_high(left: int, right: int) -> int:
    """Return the upper 64 bits of the unsigned product."""


def _checked_operation[F: Callable[..., Any]](operation: str) -> Callable[[F], F]:
    return _instructions(
        f"%pair = call {{i64, i1}} @llvm.{operation}.with.overflow.i64(i64 $left, i64 $right)",
        "%value = extractvalue {i64, i1} %pair, 0",
        "%bit = extractvalue {i64, i1} %pair, 1",
        "%flag = zext i1 %bit to i64",
        "%partial = insertvalue {i64, i64} poison, i64 %value, 0",
        "%result = insertvalue {i64, i64} %partial, i64 %flag, 1",
    )


@_checked_operation("sadd")
def add_checked(left: int, right: int) -> tuple[int, bool]:
    """Return the wrapped sum, and an overflow flag."""


@_checked_operation("ssub")
def subtract_checked(left: int, right: int) -> tuple[int, bool]:
    """Return the wrapped difference, and an overflow flag."""


@_checked_operation("smul")
def multiply_checked(left: int, right: int) -> tuple[int, bool]:
    """Return the wrapped product, and an overflow flag."""


@_instructions("%result = bitcast double $value to i64")
def float_to_bits(value: float) -> int: ...


@_instructions("%result = bitcast i64 $bits to double")
def bits_to_float(bits: int) -> float: ...


# The following six ignore the lengths of their arrays.


@_instructions(
    "%start = extractvalue {ptr, i64} $array, 0",
    "%address = getelementptr i8, ptr %start, i64 $offset",
    "call void @llvm.prefetch.p0(ptr %address, i32 0, i32 3, i32 1)",
)
def _prefetch_byte[T](array: Array[T], offset: int) -> None: ...


@_instructions(
    "%target = extractvalue {ptr, i64} $target, 0",
    "%source = extractvalue {ptr, i64} $source, 0",
    "call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 $size, i1 false), !tbaa !element",
)
def _move_bytes[T](target: Array[T], source: Array[T], size: int) -> None: ...


@_instructions(
    "%address = extractvalue {ptr, i64} $data, 0",
    "%word = load i64, ptr %address, align 1, !tbaa !element",
    "%result = freeze i64 %word",
)
def _load_first_word(data: Array[uint8]) -> int: ...


@_instructions("%address = extractvalue {ptr, i64} $data, 0", "store i64 $word, ptr %address, align 1, !tbaa !element")
def _store_first_word(data: Array[uint8], word: int) -> None: ...


@_instructions(
    "%address = extractvalue {ptr, i64} $data, 0",
    "%bytes = load <32 x i8>, ptr %address, align 1, !tbaa !element",
    "%defined = freeze <32 x i8> %bytes",
    "%low = trunc i64 $low to i8",
    "%low_item = insertelement <32 x i8> poison, i8 %low, i64 0",
    "%lows = shufflevector <32 x i8> %low_item, <32 x i8> poison, <32 x i32> zeroinitializer",
    "%width = trunc i64 $width to i8",
    "%width_item = insertelement <32 x i8> poison, i8 %width, i64 0",
    "%widths = shufflevector <32 x i8> %width_item, <32 x i8> poison, <32 x i32> zeroinitializer",
    "%distances = sub <32 x i8> %defined, %lows",
    "%matches = icmp ule <32 x i8> %distances, %widths",
    "%mask = bitcast <32 x i1> %matches to i32",
    "%result = zext i32 %mask to i64",
)
def _match_first_vector(data: Array[uint8], low: int, width: int) -> int: ...


@_instructions(
    "%pointer = extractvalue {ptr, i64} $data, 0",
    "%address = ptrtoint ptr %pointer to i64",
    "%previous = sub i64 %address, 1",
    "%page_offset = and i64 %previous, 4095",
    "%is_inside = icmp ult i64 %page_offset, 4064",
    "%result = zext i1 %is_inside to i64",
)
def _is_vector_readable(data: Array[uint8]) -> bool:
    """Return whether the 32 bytes at the start of `data`, and the byte before them, are in one page.

    That page is mapped even if `data` is the empty end of an array, so a load beyond the array cannot fault.
    """


@c_function
def memcmp(left: Array[uint8], right: Array[uint8], size: int) -> int32: ...


@inline_kernel
def prefetch[T](array: Array[T], index: int) -> None:
    """Start to load `array[index]` into the CPU cache. `index` may be out of range."""
    _prefetch_byte(array, index * get_item_size(array))


@inline_kernel
def copy_array[T](target: Array[T], offset: int, source: Array[T]) -> None:
    """Copy `source` to `target` at `offset`. They may overlap."""
    _move_bytes(target[offset : offset + len(source)], source, len(source) * get_item_size(source))


@inline_kernel
def fill_array[T](target: Array[T], item: T) -> None:
    for index in range(len(target)):
        target[index] = item


@inline_kernel
def append_bytes(target: Array[uint8], offset: int, source: Array[uint8]) -> int:
    """Copy `source` to `target` at `offset`, and return the end offset. Up to 32 more bytes may be overwritten."""
    if is_likely((len(source) <= VECTOR_BYTES) & (offset + VECTOR_BYTES <= len(target)) & _is_vector_readable(source)):
        _move_bytes(target[offset:], source, VECTOR_BYTES)
    else:
        copy_array(target, offset, source)
    return offset + len(source)


@inline_kernel
def _get_vector(data: Array[uint8], offset: int, scratch: Array[uint8]) -> Array[uint8]:
    """Return up to 32 bytes of `data` at `offset`, at an address from which a full vector can be loaded."""
    start = min(offset, len(data))
    vector = data[start : start + min(len(data) - start, VECTOR_BYTES)]
    if is_likely(_is_vector_readable(vector)):
        return vector
    copy_array(scratch, 0, vector)
    return scratch[: len(vector)]


@inline_kernel
def load_word(data: Array[uint8], offset: int) -> int:
    """Return the 8 bytes of `data` at `offset`, little-endian. Bytes beyond the end of `data` are zero."""
    vector = _get_vector(data, offset, stack_array(uint8, VECTOR_BYTES))
    half_bit_count = 4 * min(len(vector), WORD_BYTES)  # A single shift by 64 would be one by 0.
    return _load_first_word(vector) & ~(-1 << half_bit_count << half_bit_count)


@inline_kernel
def load_full_word(data: Array[uint8], offset: int) -> int:
    """Return the 8 bytes of `data` at `offset`, which must all exist. This is one instruction."""
    return _load_first_word(data[offset : offset + WORD_BYTES])


@inline_kernel
def store_word(data: Array[uint8], offset: int, word: int) -> None:
    """Store `word` little-endian in the 8 bytes of `data` at `offset`, which must all exist."""
    _store_first_word(data[offset : offset + WORD_BYTES], word)


@inline_kernel
def match_range(data: Array[uint8], offset: int, low: int, high: int) -> int:
    """Return a 32-bit mask whose bit i is set if `data[offset + i]` exists and is from `low` to `high` inclusive."""
    if is_likely(offset + VECTOR_BYTES <= len(data)):
        return _match_first_vector(data[offset:], low, high - low)
    vector = _get_vector(data, offset, stack_array(uint8, VECTOR_BYTES))
    return _match_first_vector(vector, low, high - low) & ~(-1 << len(vector))


@inline_kernel
def match_byte(data: Array[uint8], offset: int, byte: int) -> int:
    """Return a 32-bit mask whose bit i is set if `data[offset + i]` exists and equals `byte`."""
    return match_range(data, offset, byte, byte)


@inline_kernel
def compare_bytes(left: Array[uint8], right: Array[uint8]) -> int:
    """Return a negative number, zero or a positive number as `left` sorts before, with or after `right`."""
    order = memcmp(left, right, min(len(left), len(right)))
    return order if order else len(left) - len(right)


@inline_kernel
def are_bytes_equal(left: Array[uint8], right: Array[uint8]) -> bool:
    if len(left) != len(right):
        return False
    if len(left) <= WORD_BYTES:
        return load_word(left, 0) == load_word(right, 0)
    return memcmp(left, right, len(left)) == 0
