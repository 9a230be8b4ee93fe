"""`BytecodeAnalysis` reports the same facts on every supported Python version."""

import re
from pathlib import Path

import pytest

import mapfold
from mapfold.udf.bytecode import (
    BytecodeAnalysis,
    GlobalStore,
    ModuleImport,
    ValueOperation,
    ValueUse,
    VariableLoad,
    VariableScope,
)


def analyze_function(body, **options):
    """Return the analysis of a function with the parameters `self` and `key`, and the one-line `body`."""
    namespace = {}
    exec(f"def outer(cell):\n    def function(self, key): {body}\n    return function", namespace)
    return BytecodeAnalysis(namespace["outer"](None).__code__, **options)


def test_name_accesses_are_listed_in_order():
    analysis = analyze_function("global total; import json; from .helpers import scale; total = os.path.sep + cell")
    assert analysis.name_accesses == [
        ModuleImport("json", is_relative=False),
        ModuleImport("helpers", is_relative=True),
        VariableLoad("os", VariableScope.GLOBAL, ("path", "sep")),
        VariableLoad("cell", VariableScope.CLOSURE, ()),
        GlobalStore("total"),
    ]


def test_nested_code_is_optional():
    assert analyze_function("return lambda: table").loaded_globals == {"table"}
    assert analyze_function("return lambda: table", include_nested=False).loaded_globals == set()


@pytest.mark.parametrize(
    ("body", "expected_attributes"),
    [
        ("self.count += 1", []),
        ("row = Row(); row.count = 1", []),
        ("Row.count += 1", ["count"]),
        ("cell.stats.count = 1", ["count"]),
        ("alias = Row; alias.count = 1", ["count"]),
        ("self.__class__.count = 1", ["count"]),
    ],
)
def test_attribute_stores_on_nonlocal_objects_are_found(body, expected_attributes):
    assert list(analyze_function(body).find_nonlocal_attribute_stores({"cell"})) == expected_attributes


@pytest.mark.parametrize(
    ("body", "expected_use"),
    [
        ("return table[key]", ValueUse(ValueOperation.READ_ITEMS)),
        ("alias = table; return alias.get(key)", ValueUse(ValueOperation.LOAD_ATTRIBUTE, "get")),
        ("return len(table)", ValueUse(ValueOperation.PASS_AS_ARGUMENT, "len")),
        ("table[key] = 1", ValueUse(ValueOperation.UNKNOWN)),
    ],
)
def test_variable_uses_are_classified(body, expected_use):
    assert analyze_function(body).find_variable_uses("table") == [expected_use]


def test_variable_that_is_only_used_for_attributes_is_detected():
    assert analyze_function("return key, self.options").is_only_used_for_attributes("self", {"options"})
    assert not analyze_function("return scale(self)").is_only_used_for_attributes("self", {"options"})


def test_no_other_module_inspects_opcodes():
    pattern = re.compile(r"^\s*(import|from) (dis|opcode)\b", re.MULTILINE)
    paths = Path(mapfold.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == ["bytecode.py"]
