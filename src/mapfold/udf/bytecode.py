"""Extract facts from CPython bytecode.

This is the only module that imports `dis` or names opcodes, so a new Python version affects no other. It reports
what code does. Its callers decide what that means for shipping, fingerprints and statefulness.
"""

import dis
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from types import CodeType
from typing import NamedTuple

# Built-in functions through which code can access variables that its bytecode does not name.
DYNAMIC_ACCESS_BUILTINS = ("setattr", "globals", "vars", "exec", "eval")

_CONTAINER_READ_OPNAMES = ("CONTAINS_OP", "GET_ITER", "DICT_UPDATE", "DICT_MERGE")
_MAX_ATTRIBUTE_CHAIN_LENGTH = 8
_MAX_SUBSCRIPT_INSTRUCTIONS = 40


class VariableScope(Enum):
    """The namespace in which a non-local variable is looked up."""

    GLOBAL = auto()
    CLASS_BODY = auto()  # The namespace of a class body or a module, and then the globals.
    CLOSURE = auto()


class VariableLoad(NamedTuple):
    """A load of a non-local variable. For `os.path.sep`, `name` is "os" and `attributes` is ("path", "sep")."""

    name: str
    scope: VariableScope
    attributes: tuple[str, ...]


class GlobalStore(NamedTuple):
    """An assignment to, or a deletion of, the global variable `name`."""

    name: str


class ModuleImport(NamedTuple):
    """An import statement. The `name` of a relative import has no leading dots."""

    name: str
    is_relative: bool


type NameAccess = VariableLoad | GlobalStore | ModuleImport


class ValueOperation(Enum):
    """The kind of operation that code applies to a loaded value."""

    LOAD_ATTRIBUTE = auto()
    READ_ITEMS = auto()  # A subscript, a membership test, iteration or `**` unpacking.
    PASS_AS_ARGUMENT = auto()
    UNKNOWN = auto()


class ValueUse(NamedTuple):
    """One use of a loaded value. `name` is that of the attribute, or of the function that receives the value."""

    operation: ValueOperation
    name: str | None = None


_SCOPES_BY_OPNAME = {
    "LOAD_GLOBAL": VariableScope.GLOBAL,
    "LOAD_NAME": VariableScope.CLASS_BODY,
    "LOAD_DEREF": VariableScope.CLOSURE,
    "LOAD_FROM_DICT_OR_DEREF": VariableScope.CLOSURE,
}


def iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and recursively the code of every function and class that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iter_code_objects(constant)


class BytecodeAnalysis:
    """A static analysis of `code` and, if `include_nested` is true, of its nested functions and classes.

    >>> analysis = BytecodeAnalysis(compile("import os; os.path.sep = 1", "<example>", "exec"))
    >>> analysis.imports
    [ModuleImport(name='os', is_relative=False)]
    >>> analysis.loaded_attributes, analysis.stored_attributes
    ({'path'}, {'sep'})
    """

    def __init__(self, code: CodeType, *, include_nested: bool = True) -> None:
        code_objects = iter_code_objects(code) if include_nested else [code]
        self._instructions: list[dis.Instruction] = []
        for code_object in code_objects:
            self._instructions += dis.get_instructions(code_object)

    @cached_property
    def names(self) -> set[str]:
        """The names of all globals, attributes and imported modules."""
        return {instruction.argval for instruction in self._instructions if instruction.opcode in dis.hasname}

    @cached_property
    def loaded_globals(self) -> set[str]:
        """The global and built-in names that functions load."""
        return self._collect_operands("LOAD_GLOBAL")

    @cached_property
    def loaded_attributes(self) -> set[str]:
        """The attributes that are loaded from any object, including by `from module import name`."""
        return self._collect_operands("LOAD_ATTR", "IMPORT_FROM")

    @cached_property
    def stored_attributes(self) -> set[str]:
        """The attributes that are assigned on any object."""
        return self._collect_operands("STORE_ATTR")

    @cached_property
    def stored_closure_variables(self) -> set[str]:
        """The cell and free variables that are assigned."""
        return self._collect_operands("STORE_DEREF")

    @cached_property
    def imports(self) -> list[ModuleImport]:
        """The import statements, in instruction order."""
        return [
            self._parse_import(index)
            for index, instruction in enumerate(self._instructions)
            if instruction.opname == "IMPORT_NAME"
        ]

    @cached_property
    def name_accesses(self) -> list[NameAccess]:
        """The imports, loads of non-local variables and stores to globals, in instruction order."""
        accesses: list[NameAccess] = []
        for index, instruction in enumerate(self._instructions):
            opname = instruction.opname
            if opname in _SCOPES_BY_OPNAME:
                attributes = self._parse_attribute_chain(index + 1)
                accesses.append(VariableLoad(instruction.argval, _SCOPES_BY_OPNAME[opname], attributes))
            elif opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                accesses.append(GlobalStore(instruction.argval))
            elif opname == "IMPORT_NAME":
                accesses.append(self._parse_import(index))
        return accesses

    @cached_property
    def aliases(self) -> set[str]:
        """The local variables that are assigned a global, a closure variable, an import or a `conf` attribute."""
        aliases = set()
        for index, instruction in enumerate(self._instructions):
            if not instruction.opname.startswith("STORE_FAST"):
                continue
            root_index = self._find_chain_root(index - 1)
            root = self._instructions[root_index]
            is_conf = root_index < index - 1 and self._instructions[root_index + 1].argval == "conf"
            if is_conf or root.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "IMPORT_NAME", "IMPORT_FROM"):
                aliases.add(_get_stored_name(instruction))
        return aliases

    def find_nonlocal_attribute_stores(self, closure_names: Collection[str]) -> Iterator[str]:
        """Yield each attribute that is assigned on an object that may outlive the call.

        `closure_names` are the function's free variables. Its other variables count as local, except `cls` and aliases.
        """
        for index, instruction in enumerate(self._instructions):
            if instruction.opname != "STORE_ATTR":
                continue
            owner = self._find_store_owner(index)
            name = owner.argval[-1] if isinstance(owner.argval, tuple) else owner.argval
            is_local = "LOAD_FAST" in owner.opname or (owner.opname == "LOAD_DEREF" and name not in closure_names)
            is_item = owner.opname == "BINARY_OP"
            if name == "cls" or name in self.aliases or not (is_local or is_item):
                yield instruction.argval

    def find_attribute_owners(self, attributes: Collection[str]) -> set[str]:
        """Return the names from which any of `attributes` is loaded, such as "rng" for `self.rng.setstate`."""
        return {
            str(owner.argval)
            for owner, load in pairwise(self._instructions)
            if load.opname == "LOAD_ATTR" and load.argval in attributes
        }

    def is_only_used_for_attributes(self, name: str, attributes: Collection[str]) -> bool:
        """Return whether every occurrence of the variable `name` is an access to one of `attributes`."""
        return all(
            next_instruction.argval in attributes
            for instruction, next_instruction in pairwise(self._instructions)
            if name in _get_operands(instruction)
        )

    def find_variable_uses(self, name: str) -> list[ValueUse]:
        """Return the uses of the variable `name`, following assignments to local variables."""
        value_uses: list[ValueUse] = []
        for index, instruction in enumerate(self._instructions):
            if _get_loaded_name(instruction) == name:
                value_uses += self._iter_uses(index)
        return value_uses

    def find_attribute_uses(self, owner_name: str, attribute: str) -> list[ValueUse]:
        """Return the uses of `attribute` of the variable `owner_name`, following assignments to local variables."""
        return [use for index in self._find_attribute_loads(owner_name, attribute) for use in self._iter_uses(index)]

    def has_attribute_load(self, owner_name: str, attribute: str) -> bool:
        """Return whether `attribute` is loaded from the variable `owner_name` or from a possible alias of it."""
        return bool(self._find_attribute_loads(owner_name, attribute))

    def has_mapping_write(self, attribute: str, write_methods: Collection[str]) -> bool:
        """Return whether the mapping in `attribute` has an item assigned or deleted, or one of `write_methods` loaded.

        An access through a variable that is assigned the mapping counts too.
        """
        names = {attribute}
        for load, store in pairwise(self._instructions):
            if load.argval == attribute and store.opname.startswith("STORE"):
                names.add(_get_stored_name(store))
        for index, instruction in enumerate(self._instructions):
            if "LOAD" not in instruction.opname or "CONST" in instruction.opname:
                continue
            loaded_names = _get_operands(instruction)
            if loaded_names and loaded_names[-1] in names:
                consumer = self._find_consumer(index)
                if consumer and (consumer.opname.endswith(("_SUBSCR", "COPY")) or consumer.argval in write_methods):
                    return True
            elif names.intersection(loaded_names) and self._instructions[index + 1].opname == "STORE_SUBSCR":
                return True
        return False

    def has_result_attribute_load(self, function_name: str, attribute: str) -> bool:
        """Return whether the code evaluates `function_name().attribute`, directly or through a local variable.

        A variable that is itself named `function_name` is assumed to contain the result.
        """
        instructions = self._instructions
        result_names = {function_name}
        for index, instruction in enumerate(instructions):
            is_call = instruction.opname == "CALL"
            if is_call and function_name in (instructions[index - 1].argval, instructions[index - 2].argval):
                consumer = instructions[index + 1]
                if consumer.opname.startswith("STORE_FAST"):
                    result_names.add(_get_stored_name(consumer))
                elif consumer.argval == attribute:
                    return True
            elif instruction.argval == attribute and _get_loaded_name(instructions[index - 1]) in result_names:
                return True
        return False

    def _collect_operands(self, *opnames: str) -> set[str]:
        return {instruction.argval for instruction in self._instructions if instruction.opname in opnames}

    def _parse_import(self, index: int) -> ModuleImport:
        # The two preceding instructions load the import's level and its `from` list.
        level = self._instructions[index - 2].argval
        return ModuleImport(self._instructions[index].argval, is_relative=bool(level))

    def _parse_attribute_chain(self, start_index: int) -> tuple[str, ...]:
        """Return the operands of the consecutive attribute loads that begin at `start_index`."""
        attributes = []
        for instruction in self._instructions[start_index : start_index + _MAX_ATTRIBUTE_CHAIN_LENGTH]:
            if instruction.opname != "LOAD_ATTR":
                break
            attributes.append(instruction.argval)
        return tuple(attributes)

    def _find_chain_root(self, index: int) -> int:
        """Return the index of the instruction that loads `a`, if the one at `index` ends a chain such as `a.b.c`."""
        while self._instructions[index].opname == "LOAD_ATTR":
            index -= 1
        return index

    def _find_store_owner(self, store_index: int) -> dis.Instruction:
        """Return the instruction that loads `a`, for the assignment to `a.b.c` at `store_index`."""
        attribute = self._instructions[store_index].argval
        predecessors = self._instructions[store_index - 1 :: -1]
        if predecessors[0].opname == "SWAP":  # In `x.n += 1`, x is loaded and copied before n is read.
            for distance, (load, copy) in enumerate(pairwise(predecessors)):
                if copy.opname == "COPY" and load.argval == attribute:
                    predecessors = predecessors[distance + 2 :]
                    break
        return next(load for load in predecessors if load.opname != "LOAD_ATTR" or load.argval == "__class__")

    def _find_attribute_loads(self, owner_name: str, attribute: str) -> list[int]:
        """Return the indices of the instructions that load `attribute` from `owner_name` or from a possible alias."""
        owner_names = {owner_name, *self.aliases}
        load_indices = []
        for index, (owner, load) in enumerate(pairwise(self._instructions), 1):
            if load.argval != attribute:
                continue
            if load.opname == "IMPORT_FROM" or (load.opname == "LOAD_ATTR" and _get_loaded_name(owner) in owner_names):
                load_indices.append(index)
        return load_indices

    def _find_local_loads(self, name: str) -> Iterator[tuple[int, int]]:
        """Yield the index of each load of the local `name`, and the number of values pushed above that local."""
        for index, instruction in enumerate(self._instructions):
            if "LOAD_FAST" in instruction.opname:
                if _get_loaded_name(instruction) == name:
                    yield index, 0
                if instruction.opname.count("LOAD_FAST") == 2 and instruction.argval[0] == name:
                    yield index, 1

    def _find_consumer(self, index: int, stack_depth: int = 0) -> dis.Instruction | None:
        """Return the instruction that uses or stores the container that is loaded at `index`, or None if unknown.

        `stack_depth` is the number of values above the container on the stack.
        """
        jump_target = None
        for instruction in self._instructions[index + 1 : index + _MAX_SUBSCRIPT_INSTRUCTIONS]:
            if jump_target not in (None, instruction.offset):
                continue
            opname = instruction.opname
            jump_target = instruction.jump_target if opname == "JUMP_FORWARD" else None
            if stack_depth == 0 and opname.startswith(("LOAD_ATTR", "STORE_FAST", *_CONTAINER_READ_OPNAMES)):
                return instruction
            is_augmented_assignment = opname == "COPY" and instruction.arg == 2
            is_item_access = opname in ("BINARY_OP", "STORE_SUBSCR", "DELETE_SUBSCR") or is_augmented_assignment
            if stack_depth == 1 and is_item_access:
                return instruction
            stack_depth += dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
            if stack_depth < 0 or opname.startswith("STORE"):
                return None
        return None

    def _iter_uses(self, index: int, stack_depth: int = 0, visited_aliases: Collection[str] = ()) -> Iterator[ValueUse]:
        """Yield the uses of the value that is loaded at `index`, except those through `visited_aliases`."""
        consumer = self._find_consumer(index, stack_depth)
        if consumer is None:
            yield self._classify_argument(index)
        elif consumer.opname == "LOAD_ATTR":
            yield ValueUse(ValueOperation.LOAD_ATTRIBUTE, consumer.argval)
        elif not consumer.opname.startswith("STORE_FAST"):
            is_read = consumer.opname in _CONTAINER_READ_OPNAMES or consumer.argrepr == "[]"
            yield ValueUse(ValueOperation.READ_ITEMS if is_read else ValueOperation.UNKNOWN)
        elif consumer is not self._instructions[index + 1]:
            yield self._classify_argument(index)  # What is stored is the result of a call.
        else:
            alias = _get_stored_name(consumer)
            if alias not in visited_aliases:
                for load_index, load_depth in self._find_local_loads(alias):
                    yield from self._iter_uses(load_index, load_depth, {*visited_aliases, alias})

    def _classify_argument(self, index: int) -> ValueUse:
        """Return the use of the value that is loaded at `index`, assuming that it is a call's first argument."""
        callee = self._instructions[self._find_chain_root(index) - 1]
        if callee.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
            return ValueUse(ValueOperation.PASS_AS_ARGUMENT, callee.argval)
        return ValueUse(ValueOperation.UNKNOWN)


def _get_operands(instruction: dis.Instruction) -> tuple[object, ...]:
    """Return the operands of `instruction`. A superinstruction has two."""
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _get_loaded_name(instruction: dis.Instruction) -> object:
    """Return the operand of `instruction`, or the last one if it is a superinstruction that loads two variables."""
    operand = instruction.argval
    if "FAST" in instruction.opname and isinstance(operand, tuple):
        return operand[-1]
    return operand if isinstance(operand, str) else None


def _get_stored_name(instruction: dis.Instruction) -> str:
    name: str = instruction.argval[0] if isinstance(instruction.argval, tuple) else instruction.argval
    return name


def find_unconditional_store(code: CodeType) -> tuple[str, int | None] | None:
    """Return the name and line of an assignment to an attribute or a global, if `code` cannot return without one.

    Paths through exception handlers are ignored.
    """
    instructions = list(dis.get_instructions(code))
    index_by_offset = {instruction.offset: index for index, instruction in enumerate(instructions)}
    store_indices = []
    visited_indices = set()
    pending_indices = [0]
    while pending_indices:
        index = pending_indices.pop()
        if index in visited_indices or index == len(instructions):
            continue
        visited_indices.add(index)
        instruction = instructions[index]
        if instruction.opname == "RETURN_VALUE":
            return None
        if instruction.opname in ("STORE_ATTR", "STORE_GLOBAL"):
            store_indices.append(index)
            continue
        if instruction.jump_target is not None:
            pending_indices.append(index_by_offset[instruction.jump_target])
        if not instruction.opname.startswith(("JUMP", "RAISE", "RERAISE")):
            pending_indices.append(index + 1)
    if not store_indices:
        return None
    last_store = instructions[max(store_indices)]
    return last_store.argval, last_store.line_number
