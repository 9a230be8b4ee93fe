"""A function's syntax tree comes only from text that compiles to the function."""

import ast

import pytest

from mapfold.native.source import SourceNotFoundError, get_function_ast


def compile_functions(source):
    namespace = {}
    exec(compile(source, "<cell>", "exec"), namespace)
    return namespace["functions"]


def test_lambdas_on_one_line_are_distinguished():
    source = "functions = [lambda x: x + 1, lambda x: 2, lambda y: lambda x: x * y]; functions += [functions[2](3)]"
    bodies = [ast.unparse(get_function_ast(function, source).body) for function in compile_functions(source)]
    assert bodies == ["x + 1", "2", "lambda x: x * y", "x * y"]


def test_a_redefined_or_decorated_function_has_its_own_node():
    source = "functions = []\n" + "".join(f"@functions.append\ndef run():\n    return {index}\n" for index in range(2))
    bodies = [ast.unparse(get_function_ast(function, source).body) for function in compile_functions(source)]
    assert bodies == ["return 0", "return 1"]


@pytest.mark.parametrize("edited_source", ["functions = [lambda: 2]", "functions = [lambda: 1", ""])
def test_edited_source_is_rejected(edited_source):
    [function] = compile_functions("functions = [lambda: 1]")
    with pytest.raises(SourceNotFoundError):
        get_function_ast(function, edited_source)
