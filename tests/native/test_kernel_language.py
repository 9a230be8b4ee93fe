"""Each construct of the kernel language gives Python's result, within 64 bits."""

import copy
import math
import mmap
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from types import NoneType
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mapfold.native import entry_points, intrinsics, language
from mapfold.native.intrinsics import (
    add_checked,
    append_bytes,
    are_bytes_equal,
    borrow,
    call_object,
    compare_bytes,
    count_leading_zeros,
    count_trailing_zeros,
    fill_array,
    get_type,
    load_word,
    match_range,
    multiply_high,
    stack_array,
    view_array,
)
from mapfold.native.language import (
    Array,
    Borrowed,
    GuardError,
    KernelCompileError,
    KernelError,
    NativeStruct,
    Object,
    Stolen,
    c_function,
    compile_source,
    create_builtin,
    int8,
    int32,
    int64,
    kernel,
    linked_kernel,
    python_function,
    uint8,
    uint16,
)
from mapfold.native.loader import load_kernel

INTEGERS = st.integers(-(2**63), 2**63 - 1)
SQUARES = np.arange(16, dtype=np.uint16) ** 2


def wrap_integer(value):
    return (value + 2**63) % 2**64 - 2**63


@kernel
def apply_integer_operators(left: int, right: int) -> tuple[int, int, int, int, int, int, int, int, bool]:
    return (
        left * right - (left ^ ~right),
        left // right,
        left % right,
        left // 8 + left % 8,
        left // -7 + left % 10,
        left >> (right & 63),
        max(left, right, 3) - abs(min(left, -right)),
        -left if left > right else left | right,
        0 <= left < right or (not left & 1 and right in (1, 2, -1)),
    )


@given(INTEGERS, INTEGERS.filter(lambda value: value not in (0, -(2**63))))
@example(-(2**63), -1)
def test_integer_operators_match_python_modulo_64_bits(left, right):
    assert apply_integer_operators(left, right) == tuple(
        map(wrap_integer, apply_integer_operators.function(left, right))
    )


@c_function
def hypot(width: float, height: float) -> float: ...


@kernel
def apply_float_operators(left: float, right: int) -> tuple[float, float, int, bool]:
    return -left * right + right / 3, min(abs(left), right), int(left), left != right


@given(st.floats(-1e15, 1e15), st.integers(-(2**50), 2**50))
def test_float_operators_match_python(left, right):
    assert apply_float_operators(left, right) == apply_float_operators.function(left, right)


def test_a_kernel_calls_a_c_function():
    @kernel
    def compute_length(width: int, height: float = 4.0) -> float:
        return hypot(height=height, width=width)

    assert compute_length(3) == math.hypot(3, 4)


@kernel
def iter_runs(numbers: Array[int32]) -> Iterator[tuple[int, int]]:
    start = 0
    for index, number in enumerate(numbers):
        if number < 0:
            return
        if number != numbers[start]:
            yield numbers[start], index - start
            start = index
    if len(numbers):
        yield numbers[start], len(numbers) - start


@kernel
def hash_runs(numbers: Array[int32]) -> int:
    result = 0
    for number, run_length in iter_runs(numbers):
        if number == 1:
            continue
        if number == 4:
            break
        for index in range(run_length, -1, -2):
            result = (result * 31 + SQUARES[number] + index) % 1009
    while True:
        result += 7
        if result % 5 == 0:
            return result


@given(st.lists(st.integers(-1, 4)))
def test_control_flow_and_generators_match_python(numbers):
    python_globals = {"iter_runs": iter_runs.function, "SQUARES": SQUARES.tolist()}
    reference = type(hash_runs.function)(hash_runs.function.__code__, python_globals)
    assert hash_runs(np.array(numbers, np.int32)) == reference(numbers)


class WeightedSpan(NamedTuple):
    data: Array[uint8]
    weight: float = 0.5


class IntegerStack[T](NamedTuple):
    items: Array[T]
    size: Array[int64]


class TreeNode(NativeStruct):
    value: int = 7
    is_visited: bool
    children: Array[TreeNode]
    label: Array[uint8]


@linked_kernel
def sum_tree(node: TreeNode) -> int:
    node.is_visited = True
    total = node.value + len(node.label)
    for child in node.children:
        total += sum_tree(child)
    return total


@kernel
def push_item[T](stack: IntegerStack[T], item: T) -> None:
    stack.items[stack.size[0]] = item
    stack.size[0] += 1


@kernel
def select_item[T](items: Array[T], is_better: Callable[[T, T], bool]) -> T:
    best_item = items[0]
    for item in items[1:]:
        best_item = item if is_better(item, best_item) else best_item
    return best_item


@kernel
def is_longer(left: WeightedSpan, right: WeightedSpan) -> bool:
    return len(left.data) > len(right.data)


@kernel
def is_lower(left: int, right: int) -> bool:
    return left < right


def test_a_struct_is_shared_with_python_and_can_be_recursive():
    leaf = TreeNode(label=b"ab")
    assert sum_tree(TreeNode(value=1, children=[leaf, TreeNode(children=[leaf])])) == 1 + 9 + 7 + 9
    assert leaf.is_visited is True


def test_a_struct_cannot_be_copied():
    with pytest.raises(TypeError, match="its fields contain addresses"):
        copy.deepcopy(TreeNode(label=b"ab"))


def test_generic_kernels_specialize_on_types_and_kernels():
    @kernel
    def find_longest_span(data: Array[uint8]) -> tuple[WeightedSpan, int]:
        stack = IntegerStack(view_array(stack_array(uint8, 24 * 4), WeightedSpan), stack_array(int64, 1))
        fill_array(stack.size, 0)
        push_item(stack, WeightedSpan(data[:1]))
        push_item(stack, WeightedSpan(weight=2, data=data[1:]))
        return select_item(stack.items[: stack.size[0]], is_longer), sum_tree(TreeNode(label=data))

    span, total = find_longest_span(b"abcd")
    assert (bytes(span.data), span.weight, total) == (b"bcd", 2.0, 11)
    assert select_item(np.array([3, -2, 1], np.int8), is_lower) == -2
    assert select_item(np.array([3, 65_534], np.uint16), is_lower) == 3


def test_a_narrow_element_is_truncated_and_extended():
    @kernel
    def copy_narrow_integers(signed_values: Array[int8], unsigned_values: Array[uint16], flags: Array[bool]) -> int:
        signed_values[0] = 0x1FF
        unsigned_values[0] = signed_values[0]
        flags[1] = not flags[0]
        return unsigned_values[0] + signed_values[0]

    flags = np.zeros(2, bool)
    assert copy_narrow_integers(np.zeros(1, np.int8), np.zeros(1, np.uint16), flags) == 65_534
    assert flags.tolist() == [False, True]


@kernel
def apply_byte_intrinsics(
    data: Array[uint8], other_data: Array[uint8], offset: int, target: Array[uint8]
) -> tuple[int, int, int, bool, int]:
    word = load_word(data, offset)
    mask = match_range(data, offset, ord("a"), 200)
    return word, mask, compare_bytes(data, other_data), are_bytes_equal(data, other_data), append_bytes(target, 1, data)


@given(st.binary(max_size=50), st.binary(max_size=3), st.integers(0, 60), st.integers(0, 40), st.booleans())
def test_byte_intrinsics_match_python_at_the_end_of_a_page(data, suffix, offset, gap_size, is_target_exact):
    page = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.uint8)
    page[:] = ord("b")
    view = page[len(page) - gap_size - len(data) : len(page) - gap_size]
    view[:] = list(data)
    other_data = data[: -len(suffix) or None] + suffix
    buffer = np.zeros(100, np.uint8)
    target_size = 1 + len(data) if is_target_exact else 90
    word, mask, order, is_equal, end = apply_byte_intrinsics(view, other_data, offset, buffer[:target_size])
    assert word == wrap_integer(int.from_bytes(data[offset : offset + 8], "little"))
    assert mask == sum(1 << index for index, byte in enumerate(data[offset : offset + 32]) if ord("a") <= byte <= 200)
    assert (order < 0, order == 0, is_equal) == (data < other_data, data == other_data, data == other_data)
    assert bytes(buffer[1:end]) == data
    assert not buffer[target_size:].any()


@kernel
def apply_bit_intrinsics(left: int, right: int) -> tuple[int, int, int, tuple[int, bool]]:
    return count_trailing_zeros(left), count_leading_zeros(left), multiply_high(left, right), add_checked(left, right)


@given(INTEGERS, INTEGERS)
def test_bit_intrinsics_match_python(left, right):
    bits = f"{left % 2**64:064b}"
    assert apply_bit_intrinsics(left, right) == (
        64 - len(bits.rstrip("0")),
        64 - len(bits.lstrip("0")),
        wrap_integer((left % 2**64) * (right % 2**64) >> 64),
        (wrap_integer(left + right), wrap_integer(left + right) != left + right),
    )


@linked_kernel
def read_element(numbers: Array[int64], index: int, divisor: int) -> int:
    if index == 200:
        raise GuardError
    return numbers[index] // divisor


@kernel
def read_or_default(numbers: Array[int64], index: int, divisor: int) -> int:
    try:
        return read_element(numbers[: abs(divisor) + 1], index, divisor)
    except GuardError:
        return -1


@pytest.mark.parametrize(
    ("index", "divisor", "message"),
    [
        (2, 1, r"array index out of range at test_kernel_language.py:\d+ in read_element"),
        (-1, 1, "array index out of range"),
        (0, 5, "slice out of range .* in read_or_default"),
        (0, 0, "division by zero"),
    ],
)
def test_a_failed_check_names_its_line_and_cannot_be_caught(index, divisor, message):
    with pytest.raises(KernelError, match=message):
        read_or_default(np.arange(3), index, divisor)


def test_an_assertion_names_its_condition():
    source = "@kernel\ndef run(number: int) -> None:\n    assert number > 0\n"  # Text, which pytest cannot rewrite.
    with pytest.raises(KernelError, match="`number > 0` failed"):
        compile_source(source, vars(language))["run"](0)


def test_a_member_of_an_int_enum_is_an_integer():
    @kernel
    def is_success(status: HTTPStatus) -> bool:
        return status in (HTTPStatus.OK, HTTPStatus.CREATED)

    assert (is_success(201), is_success(HTTPStatus.NOT_FOUND)) == (True, False)


def test_a_guard_propagates_to_a_handler_or_to_python():
    assert read_or_default(np.arange(3), 200, 1) == -1
    with pytest.raises(GuardError):
        read_element(np.arange(3), 200, 1)


@pytest.mark.parametrize("numbers", [np.arange(3, dtype=np.int32), np.arange(6)[::2], b"12345678"])
def test_an_array_of_the_wrong_type_or_layout_is_rejected(numbers):
    with pytest.raises(TypeError, match="expected a contiguous array of int64"):
        read_element(numbers, 0, 1)


@python_function
def PyIter_Next(iterator: Borrowed) -> Object | None: ...


@python_function
def PyErr_Occurred() -> Borrowed | None: ...


@python_function
def PyList_New(length: int) -> Object: ...


@python_function
def PyList_SetItem(items: Borrowed, index: int, item: Stolen) -> int32: ...


@kernel
def wrap_last_result(function: Object, iterator: Object) -> Object:
    result: Object = None
    while True:
        item = PyIter_Next(iterator)
        if item is None:
            if PyErr_Occurred() is not None:
                intrinsics.raise_pending_error()
            break
        try:
            result = call_object(function, call_object(function, item)) if get_type(item) is not NoneType else result
        except KeyError:
            continue
    results = PyList_New(2)
    PyList_SetItem(results, 0, result)
    PyList_SetItem(results, 1, call_object(function, borrow(result)))
    return results


@pytest.mark.parametrize("error_class", [None, KeyError, ValueError])
@pytest.mark.parametrize("failing_call", range(1, 6))
def test_references_are_released_on_every_path(error_class, failing_call):
    item = object()
    calls = []

    def return_argument(argument):
        calls.append(None)
        if error_class and len(calls) == failing_call:
            raise error_class
        return argument

    initial_count = sys.getrefcount(item)
    if error_class is ValueError or (error_class and failing_call == 5):
        with pytest.raises(error_class):
            wrap_last_result(return_argument, iter([item, item, None]))
    else:
        assert wrap_last_result(return_argument, iter([item, item, None])) == [item, item]
    assert sys.getrefcount(item) == initial_count


def test_a_builtin_receives_its_state_and_arguments():
    @kernel
    def count_arguments(node: TreeNode, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
        node.value += len(arguments)
        return arguments[1] if keyword_names is None else keyword_names

    node = TreeNode(value=0)
    function = create_builtin(count_arguments, node, "count_arguments")
    assert (function("a", "b"), function("a", name="b"), node.value) == ("b", ("name",), 4)
    with pytest.raises(KernelError, match="index out of range"):
        function()


def test_threads_that_create_a_builtin_together_share_its_definition(monkeypatch):
    @kernel
    def return_first_argument(node: TreeNode, arguments: Array[Borrowed], keyword_names: Borrowed) -> Object:
        return arguments[0]

    barrier = threading.Barrier(2)

    def load_in_both_threads(*arguments):
        barrier.wait()
        return load_kernel(*arguments)

    monkeypatch.setattr(entry_points, "load_kernel", load_in_both_threads)
    with ThreadPoolExecutor(2) as executor:
        first_definition, second_definition = executor.map(
            entry_points._get_method_definition, [return_first_argument] * 2, "ff"
        )
    assert first_definition is second_definition


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("number = 1.5", "cannot assign to the variable number: expected int64, but got float64"),
        ("number = number or 2", "needs bool operands"),
        ("number = data[-1]", "cannot be negative"),
        ("number = [1]", "List is not in the kernel language"),
        ("print(number)", "print is not a kernel"),
        ("value = call_object(value)", "a Borrowed would outlive this Object"),
        ("pair = call_object(value), 1", "a tuple cannot own a reference"),
        ("load_word(number, 0)", r"argument data of load_word: expected Array\[uint8\], but got int64"),
    ],
)
def test_a_compile_error_names_its_cause_and_line(statement, message):
    source = f"@kernel\ndef run(number: int, data: Array[uint8], value: Object) -> None:\n    {statement}\n"
    with pytest.raises(KernelCompileError, match=f"(?s){message}.*:3 in run"):
        compile_source(source, vars(language) | vars(intrinsics))["run"](1, b"", None)
