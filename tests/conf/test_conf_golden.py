"""Compare `Configuration` with results recorded from Hadoop. Each intended difference is listed, with its reason."""

import json
from argparse import REMAINDER
from datetime import timedelta

import pytest

from mapfold import Configuration, overrides_of
from mapfold.api.script_main import make_options_parser
from mapfold.conf.configuration import build_job_configuration
from repository_paths import GOLDEN_DIRECTORY

GOLDEN = GOLDEN_DIRECTORY / "conf"
ERROR = "error"
UNITS = {"MILLISECONDS": ("ms", timedelta(milliseconds=1)), "SECONDS": ("s", timedelta(seconds=1))}

# Getters that exist only in Java: 32-bit numbers, lists that keep spaces or empty items, a second size syntax.
JAVA_ONLY_GETTERS = {"getInt", "getFloat", "getStrings", "getTrimmedStrings", "getTrimmed", "getLongBytes"}
# Mapfold's differing results, by case and by raw value.
DIFFERENCES_BY_VALUE = {
    "booleans": dict.fromkeys(["yes", "1", "0", "on", "", "truee"], ERROR),  # Not silently the default.
    "floats": {"0x1p3": ERROR, "nan": "nan", "inf": "inf", "1_0": "10.0"},  # Python's syntax.
    "integers": {"9223372036854775808": 2**63, "\u0664\u0662": ERROR},
    "integer-lists": {"1,,2": [1, 2], "0x10": [16]},
    "storage-sizes": {"1024": 1024, " 4 MB ": 4 << 20, "1KiB": 1024, "-1k": ERROR, "": ERROR},
    "string-lists": {"b,a,b": ["b", "a", "b"]},
}
# Mapfold's differing results, by case and by property name.
DIFFERENCES_BY_NAME = {
    "attributes": {"app.theta": "heron6"},  # Hadoop does not trim a name in an attribute.
    "defaults": {
        "mapreduce.job.reduces": None,
        "mapred.reduce.tasks": None,
        "mapreduce.input.fileinputformat.split.minsize": "1",
        "mapreduce.output.fileoutputformat.compress.codec": "deflate",
        "io.file.buffer.size": None,
        "mapreduce.output.textoutputformat.separator": "\t",
    },
    "expansion": {"nope": "${app.alpha}"},  # As in any mapping, `get` returns its default unexpanded.
    "expansion-system-properties": {"app.alpha": "of1 ${app.gamma}"},  # There is no JVM to set them on.
}
GETTERS = {
    "get": Configuration.get,
    "getRaw": Configuration.get_raw,
    "getBoolean": Configuration.get_boolean,
    "getLong": Configuration.get_int,
    "getDouble": lambda conf, *args: str(conf.get_float(*args)),
    "getInts": Configuration.get_ints,
    "getTrimmedStringCollection": Configuration.get_strings,
    "getRange": lambda conf, name, default: [
        number
        for number in range(21)
        if any(number in values for values in (conf.get_ranges(name) if name in conf else [range(2)]))
    ],
    "getStorageSize": lambda conf, name, default, unit: conf.get_size(name, 1 << 20),
    "getTimeDuration": lambda conf, name, default, unit: int(
        conf.get_duration(name, default * UNITS[unit][1], UNITS[unit][0]) / UNITS[unit][1]
    ),
    "getFinalParameters": lambda conf: [name for name in sorted({*conf, "app.eta"}) if conf.is_final(name)],
}
SETTERS = {"set": Configuration.set, "setIfUnset": Configuration.setdefault, "unset": Configuration.pop}


def get_expected_result(case, operation, conf):
    """Return Hadoop's recorded result for `operation`, or Mapfold's intentionally different result."""
    name = operation["args"][0] if operation["args"] else ""
    for table, key in (DIFFERENCES_BY_VALUE, conf.get_raw(name)), (DIFFERENCES_BY_NAME, name):
        if key in table.get(case, {}):
            return table[case][key]
    if "error" in operation:
        return ERROR
    converters = {
        "getDouble": lambda text: str(float(text)),
        "getStorageSize": float,
        "getRange": lambda ranges: ranges["included"],
    }
    return converters.get(operation["op"], lambda result: result)(operation["result"])


@pytest.mark.parametrize("case", sorted(path.parent.name for path in GOLDEN.glob("*/case.json")))
def test_properties_read_as_in_hadoop(case, monkeypatch):
    recorded_case = json.loads((GOLDEN / case / "case.json").read_text())
    for name, value in recorded_case.get("env", {}).items():
        if value is None:
            monkeypatch.delenv(name, raising=False)
        else:
            monkeypatch.setenv(name, value)
    conf = (
        build_job_configuration(Configuration(), Configuration()) if recorded_case["load_defaults"] else Configuration()
    )
    comparison_count = 0
    for operation in recorded_case["ops"]:
        method = operation["op"]
        args = operation["args"]
        if method == "reloadConfiguration":  # Files are read once.
            break
        if method == "addResource":
            if case in ("xinclude-missing", "xml-malformed") or args == ["absent.xml"]:
                # Hadoop raises only at the first read.
                with pytest.raises((FileNotFoundError, ValueError), match=args[0]):
                    conf.add_resource(GOLDEN / case / args[0])
                comparison_count += 1
            else:
                conf.add_resource(GOLDEN / case / args[0])
        elif method in SETTERS:
            SETTERS[method](conf, *args)
        elif method not in JAVA_ONLY_GETTERS and operation.get("error") != "RuntimeException" and args[2:] != ["MB"]:
            try:
                result = GETTERS[method](conf, *args)
            except ValueError:
                result = ERROR
            assert result == get_expected_result(case, operation, conf), (operation, conf.get_raw(args[0]))
            comparison_count += 1
    assert comparison_count


def test_every_deprecated_name_is_an_alias_of_its_replacement():
    for table in json.loads((GOLDEN / "deprecated-keys.json").read_text()).values():
        for old_name, (new_name,) in table.items():
            old_name = old_name.removeprefix("org.apache.hadoop.shaded.")  # An artifact of the jar's shading.
            assert dict(Configuration({old_name: "x"})) == {new_name: "x"}
            assert Configuration({new_name: "x"})[old_name] == "x"


OPTIONS = json.loads((GOLDEN / "generic-options.json").read_text())
# Hadoop silently ignores these mistakes. `--D` is a spelling that only its parser's library allows.
REJECTED_ARGUMENTS = [["-D", "app.alpha", "in"], ["-D", "app.alpha", "salt2", "in"], ["-D", "=salt2"]]
REJECTED_ARGUMENTS += [["-conf", "absent.xml", "in"], ["--D", "app.alpha=salt2", "in"]]
# A job's options may follow its paths, and are parsed with them; the shell removes quotes.
EXCLUDED_ARGUMENTS = {"-verbose", "--flag", "--", "-", '"app.alpha=salt2"'}


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in OPTIONS["cases"]
        if not EXCLUDED_ARGUMENTS & {*case["argv"]} and "-D" not in case.get("remaining", [])
    ],
    ids=lambda case: " ".join(case["argv"]),
)
def test_generic_options_set_the_same_properties_as_in_hadoop(case, write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in OPTIONS["files"].items():
        write_file(content, name)
    parser = make_options_parser("job", None)
    parser.add_argument("remaining", nargs=REMAINDER)
    if not case.get("parsed") or case["argv"] in REJECTED_ARGUMENTS:
        with pytest.raises((SystemExit, FileNotFoundError)):
            overrides_of(parser.parse_args(case["argv"]))
        return
    args = parser.parse_args(case["argv"])
    expected_conf = Configuration(
        {name: value.replace("file:{cwd}", tmp_path.as_uri()) for name, value in case["conf"].items()}
    )
    del expected_conf["mapreduce.client.genericoptionsparser.used"]
    assert (overrides_of(args), args.remaining) == (expected_conf, case["remaining"])
