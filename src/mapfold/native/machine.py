"""The only user of llvmlite: optimize IR for this CPU, and link object files into this process."""

import llvmlite.binding as llvm

_OPTIMIZATION_LEVEL = 2


class LlvmBackend:
    """LLVM's code generator and its MCJIT linker. An instance is not thread-safe, and never frees code.

    Attributes:
        description: The LLVM version and the CPU, on which machine code depends.
    """

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu_name = llvm.get_host_cpu_name()
        cpu_features = llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self.description = f"{llvm.llvm_version_info} {target.triple} {cpu_name} {cpu_features}"
        self._target_machine = target.create_target_machine(cpu_name, cpu_features, _OPTIMIZATION_LEVEL, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target_machine)

    def compile_ir(self, ir: str) -> bytes:
        """Optimize the module `ir`, and return it as an object file."""
        # A context of its own releases the module's types and constants with it.
        with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
            module.triple = self._target_machine.triple
            module.data_layout = str(self._target_machine.target_data)
            module.verify()
            options = llvm.create_pipeline_tuning_options(speed_level=_OPTIMIZATION_LEVEL)
            options.loop_unrolling = False
            pass_builder = llvm.create_pass_builder(self._target_machine, options)
            pass_builder.getModulePassManager().run(module, pass_builder)
            return bytes(self._target_machine.emit_object(module))

    def load_object(self, machine_code: bytes, symbol: str) -> int:
        """Link the object file `machine_code`, and return the address of its function `symbol`."""
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
        self._engine.finalize_object()
        return int(self._engine.get_function_address(symbol))

    def get_code_size(self, machine_code: bytes) -> int:
        """Return the size in bytes of the functions in the object file `machine_code`."""
        object_file = llvm.ObjectFileRef.from_data(machine_code)
        return sum(section.size() for section in object_file.sections() if section.is_text())

    def define_symbol(self, symbol: str, address: int) -> None:
        llvm.add_symbol(symbol, address)

    def has_symbol(self, symbol: str) -> bool:
        """Return whether this process defines `symbol`. Linking an undefined symbol would abort the process."""
        return llvm.address_of_symbol(symbol) is not None
