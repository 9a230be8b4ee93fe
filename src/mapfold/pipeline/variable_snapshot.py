"""Bind the global and closure variables of a user's function when a `Dataset` call receives it.

A plan runs later, when a loop may have assigned those variables again. The snapshot is shallow: it records which
object each variable refers to. A function that tasks import by name uses the variables of its module.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from types import CellType, FunctionType
from typing import Any

from mapfold.api.job import Chain, Job
from mapfold.task.fusion.steps import Step
from mapfold.udf.aggregator_base import Aggregator
from mapfold.udf.base import BatchFunction, UserCode
from mapfold.udf.bytecode import BytecodeAnalysis

_UNBOUND = object()


class VariableSnapshot:
    """The variables that the functions in `code` read, directly or through other functions.

    >>> factor = 2
    >>> scale = lambda number: number * factor
    >>> snapshot = VariableSnapshot(scale)
    >>> factor = 3
    >>> scale(5), snapshot.bind_code()(5)
    (15, 10)
    """

    def __init__(self, code: Any) -> None:
        self._code = code
        self._variables: dict[FunctionType, dict[str, Any]] = {}
        pending_values = [code]

        def record_function(function: FunctionType) -> FunctionType:
            if function not in self._variables and not _is_importable(function):
                self._variables[function] = _read_variables(function)
                pending_values.extend([*self._variables[function].values(), *(function.__defaults__ or ())])
            return function

        while pending_values:
            _replace_functions(pending_values.pop(), record_function)

    @property
    def is_outdated(self) -> bool:
        """Whether a recorded variable has been assigned or deleted since."""
        for function, variables in self._variables.items():
            current_variables = _read_variables(function)
            if any(current_variables.get(name, _UNBOUND) is not value for name, value in variables.items()):
                return True
        return False

    def bind_code(self) -> Any:
        """Return a copy of `code` whose functions read the recorded values. Other variables have their current ones."""
        # The copies share namespaces and cells as the originals do, since one function may assign what another reads.
        namespaces = {id(function.__globals__): dict(function.__globals__) for function in self._variables}
        cells = {id(cell): _copy_cell(cell) for function in self._variables for cell in function.__closure__ or ()}
        copies = {}
        for function in self._variables:
            closure = tuple(cells[id(cell)] for cell in function.__closure__ or ())
            copies[function] = _copy_function(function, namespaces[id(function.__globals__)], closure)

        def bind_value(value: Any) -> Any:
            return _replace_functions(value, lambda function: copies.get(function, function))

        for function, function_copy in copies.items():
            function_copy.__defaults__ = function.__defaults__ and tuple(map(bind_value, function.__defaults__))
            function_cells = _get_cells(function_copy)
            for name, value in self._variables[function].items():
                if name in function_cells:
                    function_cells[name].cell_contents = bind_value(value)
                else:
                    function_copy.__globals__[name] = bind_value(value)
        return bind_value(self._code)


def _replace_functions(code: Any, replace_function: Callable[[FunctionType], FunctionType]) -> Any:
    """Return `code` with `replace_function` applied to it or, if it is a known wrapper, to each function in it."""
    replace_member = partial(_replace_functions, replace_function=replace_function)
    code_type = type(code)  # Unlike `isinstance`, this runs no code of a proxy object.
    if code_type is FunctionType:
        return replace_function(code)
    if code_type is partial:
        return partial(replace_member(code.func), *code.args, **code.keywords)
    if code_type is Step or code_type is UserCode:
        return code_type._make(map(replace_member, code))
    if code_type is Chain:
        return Chain(list(map(replace_member, code.jobs)))
    if issubclass(code_type, Job | Aggregator | BatchFunction):
        members = {name: replace_member(member) for name, member in vars(code).items()}
        if any(member is not vars(code)[name] for name, member in members.items()):
            code = copy(code)
            vars(code).update(members)
    return code


def _is_importable(function: FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return function.__module__ != "__main__" and getattr(module, function.__qualname__, None) is function


def _get_cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _read_variables(function: FunctionType) -> dict[str, Any]:
    """Return the value of each global and closure variable of `function` that has one."""
    global_names = BytecodeAnalysis(function.__code__).loaded_globals & function.__globals__.keys()
    variables = {name: function.__globals__[name] for name in global_names}
    for name, cell in _get_cells(function).items():
        with suppress(ValueError):  # The cell is empty.
            variables[name] = cell.cell_contents
    return variables


def _copy_cell(cell: CellType) -> CellType:
    try:
        return CellType(cell.cell_contents)
    except ValueError:
        return CellType()


def _copy_function(function: FunctionType, namespace: dict[str, Any], closure: tuple[CellType, ...]) -> FunctionType:
    function_copy = FunctionType(function.__code__, namespace, function.__name__, None, closure)
    for name in "__module__", "__qualname__", "__doc__", "__kwdefaults__", "__annotate__":
        setattr(function_copy, name, getattr(function, name))
    vars(function_copy).update(vars(function))
    return function_copy
