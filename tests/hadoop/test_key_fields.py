"""The key-field comparator and partitioner agree with Hadoop's."""

import json
import re
from fractions import Fraction
from itertools import groupby, product

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, collect_values, read_parts, run_and_read
from mapfold import Job, JobFailed
from mapfold.hadoop.key_fields import make_partitioner, make_sort_key
from mapfold.records.columns import to_column
from mapfold.records.key_encoding import encode_keys
from mapfold.records.key_types import KeyTypes
from repository_paths import GOLDEN_DIRECTORY

VECTORS = json.loads((GOLDEN_DIRECTORY / "vectors/key-fields.json").read_text())
COMPARATOR, PARTITIONER = (f"mapreduce.partition.key{name}.options" for name in ("comparator", "partitioner"))
SEPARATOR = "mapreduce.map.output.key.field.separator"


def encode_sort_keys(keys, options, separator=","):
    column = to_column([keys[0], *keys])[1:]  # A slice, as the engine passes.
    return encode_keys(make_sort_key({COMPARATOR: options, SEPARATOR: separator})(column), KeyTypes()).to_pylist()


def group_sorted_indices(encoded_keys):
    sorted_indices = sorted(range(len(encoded_keys)), key=encoded_keys.__getitem__)
    return [list(group) for _, group in groupby(sorted_indices, encoded_keys.__getitem__)]


def compare_keys(left_key, right_key):
    if left_key == right_key:
        return "="
    return "<" if left_key < right_key else ">"


@pytest.mark.parametrize("row", VECTORS["comparator"], ids=lambda row: row["options"])
def test_keys_sort_as_in_hadoop(row):
    keys = row["keys"]
    options = row["options"]
    if "error" in row:
        with pytest.raises(ValueError, match=f"bad setting {COMPARATOR}=.*expected -n, -r or -k"):
            encode_sort_keys(keys, options)
    elif "sorted" in row:
        assert group_sorted_indices(encode_sort_keys(keys, options)) == row["sorted"]
    else:
        encoded_keys = encode_sort_keys(keys, options)
        comparisons = row["pairs"]
        # Expect a tie where Hadoop's comparison is not antisymmetric, and for numbers that are equal or missing.
        for left_index, right_index in product(range(len(keys)), repeat=2):
            is_tie = "n" in options and parse_number(keys[left_index].encode()) == parse_number(
                keys[right_index].encode()
            )
            expected = (
                "="
                if is_tie or comparisons[left_index][right_index] == comparisons[right_index][left_index]
                else comparisons[left_index][right_index]
            )
            assert compare_keys(encoded_keys[left_index], encoded_keys[right_index]) == expected, (
                keys[left_index],
                keys[right_index],
            )


@pytest.mark.parametrize("row", VECTORS["partitioner"], ids=lambda row: row["options"])
def test_partitions_match_hadoop(row):
    conf = {SEPARATOR: row["separator"]} | ({PARTITIONER: row["options"]} if row["options"] else {})
    assert make_partitioner(conf)(pa.array(row["keys"]), row["reducers"]).tolist() == row["partitions"]
    field_count = {"-k1,2": "2", None: "0"}.get(row["options"])
    if field_count:
        conf |= {"num.key.fields.for.partition": field_count, PARTITIONER: "-k3,3"}
        assert make_partitioner(conf)(pa.array(row["keys"]), row["reducers"]).tolist() == row["partitions"]


def parse_number(text):
    sign, integer_part, fraction = re.match(rb"(-?)([0-9]*)\.?([0-9]*)", text).groups()
    return Fraction(int(sign + b"0" + integer_part + fraction), 10 ** len(fraction))


def extract_field(key, separator, first_field, first_byte, last_field, last_byte):
    fields = key.split(separator)
    starts = [sum(len(text + separator) for text in fields[:count]) for count in range(len(fields))]
    if first_field > len(fields):
        return None
    start = starts[first_field - 1] + first_byte - 1
    if start >= len(key):
        return None
    if not 0 < last_field <= len(fields):
        return key[start:]
    return key[start : starts[last_field - 1] + (last_byte or len(fields[last_field - 1]))]


KEY_TOKENS = [b",", b":", b"::", b"-", b".", b"0", b"00", b"1", b"5", b"9" * 25, b"a", b"\0", b"\xff", b"\n", b" "]
KEYS = st.lists(st.lists(st.sampled_from(KEY_TOKENS), max_size=8).map(b"".join), min_size=1, max_size=20)
SPEC = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(0, 3), st.integers(0, 3))


@pytest.mark.slow
@given(KEYS, st.sampled_from([",", "::"]), SPEC, st.sampled_from(["", "n", "r", "nr"]), st.booleans())
def test_sorting_and_hashing_match_a_per_key_reference(keys, separator, spec, flags, as_text):
    options = "-k{}.{},{}.{}".format(*spec) + flags
    texts = [extract_field(key, separator.encode(), *spec) for key in keys]
    expected = group_sorted_indices(
        [() if text is None else (parse_number(text) if "n" in flags else text,) for text in texts]
    )
    keys = [key.decode(errors="surrogateescape") for key in keys] if as_text else keys
    assert group_sorted_indices(encode_sort_keys(keys, options, separator)) == (
        expected[::-1] if "r" in flags else expected
    )
    hashes = [
        sum((byte ^ 128) * 31**power - 128 * 31**power for power, byte in enumerate((text or b"")[::-1]))
        for text in texts
    ]
    partitions = make_partitioner({PARTITIONER: options, SEPARATOR: separator})(to_column(keys), 1009)
    assert partitions.tolist() == [hash_code % 2**31 % 1009 for hash_code in hashes]


@pytest.mark.slow
@given(st.lists(st.from_regex(r"-?[019]{0,3}(9{30})?(\.[015]{0,3})?x?", fullmatch=True), min_size=1, max_size=30))
def test_numbers_of_any_length_order_exactly(keys):
    keys = [f"{key}," for key in keys]
    assert group_sorted_indices(encode_sort_keys(keys, "-k1,1n")) == group_sorted_indices(
        [parse_number(key.encode()) for key in keys]
    )


@pytest.mark.slow
@given(KEYS)
def test_partition_of_an_entire_key_is_independent_of_adjacent_keys(keys):
    keys = [b"\xa9" + key + b"\xc3" for key in keys]
    partition_keys = make_partitioner({})
    assert partition_keys(pa.array(keys), 1009).tolist() == [partition_keys(pa.array([key]), 1009)[0] for key in keys]


@pytest.mark.parametrize(
    "conf", [{COMPARATOR: options} for options in ("-k", "-k0", "-k1.0", "-k1,", "k1", "-u")] + [{SEPARATOR: ""}]
)
def test_invalid_options_are_rejected_by_name(conf):
    with pytest.raises(ValueError, match=f"^bad setting {next(iter(conf))}="):
        make_sort_key(conf)


@pytest.mark.slow
def test_a_job_partitions_sorts_and_groups_by_fields(inline_backend, write_file, tmp_path):
    conf = {COMPARATOR: "-k1,1 -k2,2nr", PARTITIONER: "-k1,1", SEPARATOR: "."}
    job = Job(
        mapper=lambda _, line: [(line, None)],
        sort_key=make_sort_key(conf),
        partitioner=make_partitioner(conf),
        reducers=2,
    )
    job.run(write_file("a.9\nb.1\na\na.10\nb.-2\n"), tmp_path / "out")
    assert list(read_parts(tmp_path / "out").values()) == [b"b.1\nb.-2\n", b"a.10\na.9\na\n"]
    pairs = [("a.1.x", 1), ("a.01.y", 2)]
    assert run_and_read(pairs, sort_key=make_sort_key(conf), reducer=collect_values) == [("a.1.x", [1, 2])]
    with pytest.raises(JobFailed, match=r"key fields need str or bytes keys, not 7 \(int\)"):
        run_and_read([(7, 1)], sort_key=make_sort_key(conf), conf=SINGLE_ATTEMPT)
