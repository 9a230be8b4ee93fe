"""Assemble the text of an LLVM module. Text is ten times as fast to build as llvmlite's instruction objects."""

from itertools import count

from mapfold.native.fingerprint import register_object

# Vector loads may read this far beyond an array, so LLVM must see those bytes as part of its allocation.
PADDING_BYTES = 32


class ModuleWriter:
    """The global definitions of one unit.

    Attributes:
        needs_gil: Whether any function uses Python objects.
        foreign_symbols: The C functions that the unit calls.
    """

    def __init__(self) -> None:
        self.needs_gil = False
        self.foreign_symbols: set[str] = set()
        self._definitions: dict[str, str] = {}
        self._constant_names: dict[bytes, str] = {}
        self._alias_tags: dict[str, str] = {}
        self._metadata = ['!0 = !{!"kernel memory"}', '!1 = !{!"branch_weights", i32 2000, i32 1}']

    def add_definition(self, name: str, text: str) -> None:
        self._definitions.setdefault(name, text)

    def declare_foreign_function(self, name: str, result_ir: str, parameter_irs: list[str]) -> None:
        self.foreign_symbols.add(name)
        self.add_definition(name, f"declare {result_ir} @{name}({', '.join(parameter_irs)}) nounwind")

    def add_constant(self, data: bytes) -> str:
        """Return a pointer to a read-only copy of `data`, which is followed by zeros."""
        if data not in self._constant_names:
            name = self._constant_names[data] = f"@constant.{len(self._constant_names)}"
            padded_data = data + bytes(PADDING_BYTES)
            text = "\\" + padded_data.hex("\\")
            self.add_definition(name, f'{name} = private constant [{len(padded_data)} x i8] c"{text}", align 8')
        return self._constant_names[data]

    def add_object(self, value: type | bool | None) -> str:
        """Return a pointer to the Python object `value`."""
        name = f'@"{register_object(value)}"'
        self.add_definition(name, f"{name} = external global [0 x i8]")
        return name

    def get_alias_tag(self, region: str) -> str:
        """Return the metadata for accesses to `region`. LLVM assumes that different regions do not overlap."""
        if region not in self._alias_tags:
            index = len(self._metadata)
            self._metadata.append(f'!{index} = !{{!"{region}", !0, i64 0}}')
            self._metadata.append(f"!{index + 1} = !{{!{index}, !{index}, i64 0}}")
            self._alias_tags[region] = f"!tbaa !{index + 1}"
        return self._alias_tags[region]

    def render_module(self) -> str:
        return "\n".join([*self._definitions.values(), *self._metadata])


class FunctionWriter:
    """The instructions of one function. After a branch, instructions go to an unreachable block."""

    def __init__(self) -> None:
        self._numbers = count()
        self._entry_lines: list[str] = []
        self._lines: list[str] = []
        self._is_block_open = True

    def create_name(self) -> str:
        """Return an unused name for a value or a block."""
        return f"%v{next(self._numbers)}"

    def add_instruction(self, instruction: str) -> None:
        if not self._is_block_open:
            self.start_block(self.create_name())
        self._lines.append(instruction)

    def add_value(self, instruction: str) -> str:
        """Add `instruction`, and return the name of its result."""
        name = self.create_name()
        self.add_instruction(f"{name} = {instruction}")
        return name

    def allocate_variable(self, type_ir: str) -> str:
        """Return a pointer to a stack variable that is zero on entry to the function."""
        pointer = self.allocate_memory(type_ir)
        self._entry_lines.append(f"store {type_ir} zeroinitializer, ptr {pointer}")
        return pointer

    def allocate_memory(self, type_ir: str) -> str:
        """Return a pointer to uninitialized stack memory."""
        pointer = self.create_name()
        self._entry_lines.append(f"{pointer} = alloca {type_ir}, align 8")
        return pointer

    def start_block(self, label: str) -> None:
        """Continue in the block `label`, to which an open block falls through."""
        self.add_jump(label)
        self._lines.append(f"{label[1:]}:")
        self._is_block_open = True

    def add_jump(self, label: str) -> None:
        if self._is_block_open:
            self.end_block(f"br label {label}")

    def add_branch(self, condition: str, true_label: str, false_label: str, is_likely: bool = False) -> None:
        """Branch on the i1 `condition`. `is_likely` marks `condition` as nearly always true."""
        weights = ", !prof !1" if is_likely else ""
        self.end_block(f"br i1 {condition}, label {true_label}, label {false_label}{weights}")

    def end_block(self, terminator: str) -> None:
        self.add_instruction(terminator)
        self._is_block_open = False

    def render_function(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self._entry_lines, *self._lines, "}"])
