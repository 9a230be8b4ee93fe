"""Verify a case of tests/golden/jobs against Hadoop's output, or against a documented deviation from it."""

import bz2
import gzip
import json
import re
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pyarrow as pa

COUNTERS = ("MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_INPUT_GROUPS", "REDUCE_OUTPUT_RECORDS")
SEQUENCE_INPUT = {"mapreduce.job.inputformat.class": "org.apache.hadoop.mapreduce.lib.input.SequenceFileInputFormat"}
# Not UTF-8: rejected by default, and Hadoop's result with this error handler (None: Java replaces differently).
UNDECODABLE_CASES = {
    "identity-invalid-utf8": "surrogateescape",
    "wordcount-latin1-gbk": "replace",
    "wordcount-invalid-utf8": None,
}
KEY_VALUE_SEPARATOR = "mapreduce.input.keyvaluelinerecordreader.key.value.separator"


class ConformanceError(AssertionError):
    """A case does not produce the expected result."""


def run_job(job_name, conf, input_path, output, case_directory):
    conf = dict(conf)
    extra_arguments = []
    if job_name == "grep":
        extra_arguments = [conf.pop("mapreduce.mapper.regex"), conf.pop("mapreduce.mapper.regexmapper..group", "0")]
    options = [argument for item in conf.items() for argument in ("-D", "=".join(item))]
    argv = [sys.executable, "-m", "mapfold", job_name, *options, input_path, output, *extra_arguments, "--json"]
    return subprocess.run(argv, cwd=case_directory, capture_output=True, text=True, errors="replace", timeout=120)


def run_expecting_success(*args):
    process = run_job(*args)
    if process.returncode:
        raise ConformanceError(f"exit {process.returncode}: {process.stderr.strip()[-200:]!r}")
    return process


def run_expecting_failure(job_name, conf, input_path, output, case_directory):
    previous_files = read_tree(case_directory / output) if (case_directory / output).exists() else None
    process = run_job(job_name, conf, input_path, output, case_directory)
    if process.returncode == 0 or not process.stderr.strip():
        raise ConformanceError("should fail with a message")
    if previous_files != (read_tree(case_directory / output) if (case_directory / output).exists() else None):
        raise ConformanceError("a failed job changed its output")
    return process


def read_tree(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()
    }


def decompress_blocks(data, codec):
    """Decompress `data` in Hadoop's block framing, with one chunk per block: raw length, chunk length, chunk."""
    output = b""
    while any(data[:4]):
        size = int.from_bytes(data[:4], "big")
        end = 8 + int.from_bytes(data[4:8], "big")
        output += pa.decompress(data[8:end], size, codec, asbytes=True)
        data = data[end:]
    return output


def decompress_file(name, data):
    decoders = {
        ".gz": gzip.decompress,
        ".bz2": bz2.decompress,
        ".deflate": zlib.decompress,
        ".snappy": lambda data: decompress_blocks(data, "snappy"),
        ".lz4": lambda data: decompress_blocks(data, "lz4_raw"),
    }
    return decoders.get(Path(name).suffix, bytes)(data)


def read_sequence_file(path, case_directory):
    """Return the SequenceFile at `path` as text. Compressed bytes and sync markers differ between writers."""
    output = tempfile.mkdtemp(dir=case_directory) + "/out"
    run_expecting_success(
        "identity", SEQUENCE_INPUT | {"mapreduce.job.reduces": "0"}, str(path), output, case_directory
    )
    return b"".join(read_tree(Path(output)).values())


def round_floats(text):
    """Round the floats in `text`, since Java 17 prints some with redundant digits."""
    return re.sub(rb"\d\.\d+E-?\d+", lambda match: b"%.5E" % float(match[0]), text)


def is_same_file(name, case, file_name, actual, expected, case_directory):
    if file_name in case.get("sequence_files", {}):
        header_length = expected.index(bytes.fromhex(case["sequence_files"][file_name]["sync"]))
        if actual[:header_length] != expected[:header_length]:
            return False
        actual_records = read_sequence_file(case_directory / case.get("output", "out") / file_name, case_directory)
        return actual_records == read_sequence_file(case_directory / "expected" / file_name, case_directory)
    if expected and not actual:
        return False
    actual = decompress_file(file_name, actual)
    expected = decompress_file(file_name, expected)
    if case.get("unordered_values"):
        return extract_column(actual, 0) == extract_column(expected, 0) and sorted(actual.split(b"\n")) == sorted(
            expected.split(b"\n")
        )
    return round_floats(actual) == round_floats(expected) if "-seq-" in name else actual == expected


def extract_column(text, index):
    return [line.partition(b"\t")[index] for line in text.splitlines()]


def has_multibyte_separator_output(actual, expected, input_data, conf):
    pairs = [line.partition(conf[KEY_VALUE_SEPARATOR].encode())[::2] for line in input_data.splitlines()]
    return actual == b"".join(b"%s\t%s\n" % pair for pair in sorted(pairs, key=lambda pair: pair[0]))


def has_exact_offsets(actual, expected, input_data, conf):
    values = extract_column(actual, 2)
    return values == extract_column(expected, 2) and all(
        input_data.startswith(value, int(key)) for key, value in zip(extract_column(actual, 0), values, strict=True)
    )


# For cases where Hadoop's result is defective or arbitrary: a predicate on (actual, expected, input_data, conf).
DEVIATIONS = {
    "identity-keyvalue-separator": has_multibyte_separator_output,
    "identity-keyvalue-separator-non-ascii": has_multibyte_separator_output,
    "identity-line-maxlength": has_exact_offsets,
    "identity-offsets-bzip2": has_exact_offsets,
    "identity-keyfield-odd-numbers": lambda actual, expected, *_: (
        sorted(actual.splitlines()) == sorted(expected.splitlines())
    ),
    "identity-type-mismatch": lambda actual, expected, input_data, _: (
        len(actual.splitlines()) == len(input_data.splitlines())
    ),
    "wordcount-out-separator-empty": lambda actual, expected, *_: actual == expected.replace(b"\t", b""),
}


def read_all_files(directory):
    return b"".join(decompress_file(name, data) for name, data in read_tree(directory).items())


def check_case(name, case_directory):
    """Run the case `name` in `case_directory`, and raise ConformanceError if its result is wrong."""
    case = json.loads((case_directory / "case.json").read_text())
    job_name = case["job"]
    conf = case["conf"]
    input_path = case.get("input", "in")
    output = case.get("output", "out")
    if name in UNDECODABLE_CASES:
        message = run_expecting_failure(job_name, conf, input_path, output, case_directory).stderr
        if not any(path.name in message for path in (case_directory / input_path).iterdir()):
            raise ConformanceError("the error message does not name the file")
        if UNDECODABLE_CASES[name] is None:
            return
        conf = conf | {"mapfold.input.errors": UNDECODABLE_CASES[name]}
    if "error" in case and name not in DEVIATIONS:
        if "Traceback" in run_expecting_failure(job_name, conf, input_path, output, case_directory).stderr:
            raise ConformanceError("bad input gets a traceback, not a message")
        return
    process = run_expecting_success(job_name, conf, input_path, output, case_directory)
    if name in DEVIATIONS:
        if not DEVIATIONS[name](
            read_all_files(case_directory / output),
            read_all_files(case_directory / "expected"),
            read_all_files(case_directory / input_path),
            conf,
        ):
            raise ConformanceError("the output differs from the documented deviation")
        return
    actual = read_tree(case_directory / output)
    expected = read_tree(case_directory / "expected")
    if case.get("split_dependent"):
        run_expecting_success(
            job_name,
            {key: value for key, value in conf.items() if ".split." not in key},
            input_path,
            "unsplit",
            case_directory,
        )
        if actual != read_tree(case_directory / "unsplit"):
            raise ConformanceError("the records depend on the split size")
        return
    if actual.keys() != expected.keys():
        raise ConformanceError(f"files {list(actual)}, expected {list(expected)}")
    for file_name in expected:
        if not is_same_file(name, case, file_name, actual[file_name], expected[file_name], case_directory):
            raise ConformanceError(f"{file_name} differs")
    if job_name != "grep":
        counters = {
            key: count for group in json.loads(process.stdout)["counters"].values() for key, count in group.items()
        }
        for key in COUNTERS:
            if counters.get(key, 0) != case["counters"].get(key, 0):
                raise ConformanceError(f"{key} is {counters.get(key)}, expected {case['counters'].get(key)}")
