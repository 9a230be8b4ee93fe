"""Automatic reference counting.

Each `Object` variable, and each call that returns a new reference, has a stack slot that is null or owns a reference.
A temporary's slot is cleared at the end of its statement, and every slot when the function exits, also on an error.
"""

import sysconfig

from mapfold.native.compiler.ir_writer import FunctionWriter, ModuleWriter

# With the GIL, the count is the first 32 bits of an object, and is negative for an immortal one.
_INLINE_FUNCTIONS = """
define internal void @acquire_reference(ptr %object) alwaysinline nounwind {
  %is_null = icmp eq ptr %object, null
  br i1 %is_null, label %exit, label %test
test:
  %count = load i32, ptr %object, TAG
  %is_mortal = icmp sgt i32 %count, 0
  br i1 %is_mortal, label %increment, label %exit
increment:
  %new_count = add i32 %count, 1
  store i32 %new_count, ptr %object, TAG
  br label %exit
exit:
  ret void
}
define internal void @release_reference(ptr %object) alwaysinline nounwind {
  %is_null = icmp eq ptr %object, null
  br i1 %is_null, label %exit, label %test
test:
  %count = load i32, ptr %object, TAG
  %is_shared = icmp sgt i32 %count, 1
  br i1 %is_shared, label %decrement, label %test_last
decrement:
  %new_count = sub i32 %count, 1
  store i32 %new_count, ptr %object, TAG
  br label %exit
test_last:
  %is_last = icmp eq i32 %count, 1
  br i1 %is_last, label %deallocate, label %exit
deallocate:
  call void @Py_DecRef(ptr %object)
  br label %exit
exit:
  ret void
}"""
_CAN_INLINE = not sysconfig.get_config_var("Py_GIL_DISABLED")


class ReferenceTracker:
    """The slots that own references in one function."""

    def __init__(self, module: ModuleWriter, writer: FunctionWriter) -> None:
        self._module = module
        self._writer = writer
        self._slots: list[str] = []
        # The slots of the temporaries of the current statements, by the name of their value.
        self._temporary_slots: dict[str, str] = {}

    @property
    def temporary_count(self) -> int:
        return len(self._temporary_slots)

    def allocate_slot(self) -> str:
        self._slots.append(self._writer.allocate_variable("ptr"))
        return self._slots[-1]

    def add_temporary(self, reference: str) -> None:
        """Take ownership of the new `reference` until the end of the current statement."""
        slot = self._temporary_slots[reference] = self.allocate_slot()
        self._replace_content(slot, reference)

    def acquire_reference(self, reference: str) -> None:
        """Increment the count of `reference` for the caller, or transfer ownership if `reference` is a temporary."""
        if reference in self._temporary_slots:
            self._writer.add_instruction(f"store ptr null, ptr {self._temporary_slots[reference]}")
        else:
            self._change_count("acquire_reference", "Py_IncRef", reference)

    def assign_slot(self, slot: str, reference: str) -> None:
        self.acquire_reference(reference)
        self._replace_content(slot, reference)

    def release_temporaries(self, retained_count: int) -> None:
        """Release the temporaries after the first `retained_count`."""
        while len(self._temporary_slots) > retained_count:
            _, slot = self._temporary_slots.popitem()
            self._replace_content(slot, "null")

    def release_all_slots(self) -> None:
        for slot in self._slots:
            self._replace_content(slot, "null")

    def _replace_content(self, slot: str, reference: str) -> None:
        previous_reference = self._writer.add_value(f"load ptr, ptr {slot}")
        self._writer.add_instruction(f"store ptr {reference}, ptr {slot}")
        self._change_count("release_reference", "Py_DecRef", previous_reference)

    def _change_count(self, inline_name: str, api_name: str, reference: str) -> None:
        module = self._module
        module.needs_gil = True
        module.declare_foreign_function("Py_IncRef", "void", ["ptr"])
        module.declare_foreign_function("Py_DecRef", "void", ["ptr"])
        if _CAN_INLINE:
            module.add_definition("references", _INLINE_FUNCTIONS.replace("TAG", module.get_alias_tag("count")))
        self._writer.add_instruction(f"call void @{inline_name if _CAN_INLINE else api_name}(ptr {reference})")
