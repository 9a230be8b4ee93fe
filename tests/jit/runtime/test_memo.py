from ipaddress import ip_address
from urllib.parse import urlparse

from jit_harness import assert_compiled_equal
from mapfold.jit.runtime import memo


def test_a_repeated_argument_is_computed_once():
    arguments = []
    table = memo.MemoTable(arguments.append)
    table.limit_bytes = 1000
    for argument in "abab":
        table[argument]
    assert arguments == ["a", "b"]


def test_the_tables_of_a_function_share_one_limit():
    table = memo.MemoTable(len)
    assert memo.limit_memos([table.__getitem__, memo.MemoTable(str).__getitem__, len], 10_000_000) == 10_000_000
    keys = [f"{index:010000d}" for index in range(2000)]
    assert {table[key] for key in keys} == {10_000}
    assert sum(map(len, table)) <= 1_000_000


def test_memoized_calls_keep_their_results_and_errors():
    def map_address(index, line):
        yield urlparse(f"http://{line}/").hostname, ip_address(line).is_private

    assert_compiled_equal(map_address, ["10.0.0.1", "8.8.8.8", "10.0.0.256"] * 3, deoptimized_count=3)
