"""Load a kernel's machine code from the cache, or compile it."""

import ctypes
import hashlib
import logging
import mmap
import os
import sys
import threading
import time
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from mapfold.native import code_cache
from mapfold.native.code_cache import CompiledUnit
from mapfold.native.declarations import CallingConvention, Kernel, KernelSignature
from mapfold.native.errors import KernelCompileError, KernelError
from mapfold.native.fingerprint import compute_fingerprint, object_symbols, register_object

logger = logging.getLogger(__name__)

CHECKS_VARIABLE = "MAPFOLD_KERNEL_CHECKS"


class LoadedUnit(NamedTuple):
    """A function in this process. `key` identifies its unit in the cache, and is also its symbol."""

    key: str
    address: int
    needs_gil: bool


class LoweredUnit(NamedTuple):
    """The LLVM module `ir` of the kernel `name`, which will become the `CompiledUnit` under `key`."""

    key: str
    name: str
    ir: str
    needs_gil: bool
    dependency_keys: list[str]


class _UnitLoader:
    """The units that this process has loaded. The caller of each method holds `_lock`."""

    def __init__(self) -> None:
        from mapfold.native.machine import LlvmBackend  # A process that calls no kernel does not load LLVM.

        self._machine = LlvmBackend()
        self._has_checks = os.environ.get(CHECKS_VARIABLE, "0") not in ("", "0")
        self._environment = f"{sys.version} {self._machine.description} {self._has_checks} {_hash_compiler_source()}"
        self._units: dict[str, LoadedUnit] = {}
        self._lowered_units: dict[str, LoweredUnit] = {}
        self._pending_keys: set[str] = set()
        self._defined_symbols: set[str] = set()
        for value in None, True, False, KernelError:
            register_object(value)

    def load_kernel(self, kernel: Kernel, signature: KernelSignature, convention: CallingConvention) -> LoadedUnit:
        """Return the function of `kernel`, after compiling it and its linked kernels if they are not cached."""
        declaration = self._declare_kernel(kernel, signature, convention)
        if declaration is None:
            raise RuntimeError(f"{kernel.name} was called during its own compilation")
        if self._lowered_units:
            self._load_lowered_units()
        return self._units[declaration.key]

    def _declare_kernel(
        self, kernel: Kernel, signature: KernelSignature, convention: CallingConvention
    ) -> LoadedUnit | LoweredUnit | None:
        """Load or lower the unit of `kernel`. Return None if its own lowering has led to this call."""
        key = compute_fingerprint([self._environment, convention.name, kernel, signature.parameter_types])
        if key in self._pending_keys:
            return None
        return (
            self._lowered_units.get(key)
            or self._load_cached_unit(key, kernel.name)
            or self._lower_unit(key, kernel, signature, convention)
        )

    def _load_cached_unit(self, key: str, name: str) -> LoadedUnit | None:
        """Return the unit `key` if it and all of its dependencies are loaded or cached. `name` is for profilers."""
        if key in self._units:
            return self._units[key]
        unit = None if key in self._pending_keys or key in self._lowered_units else code_cache.read_unit(key)
        if unit is None:
            return None
        self._pending_keys.add(key)
        try:
            has_dependencies = all(
                self._load_cached_unit(dependency_key, f"{name}.linked") for dependency_key in unit.dependency_keys
            )
        finally:
            self._pending_keys.remove(key)
        return self._link_unit(key, name, unit) if has_dependencies else None

    def _lower_unit(
        self, key: str, kernel: Kernel, signature: KernelSignature, convention: CallingConvention
    ) -> LoweredUnit:
        from mapfold.native.compiler.unit import UnitLowering

        lowering = UnitLowering(self._declare_kernel, self._has_checks)
        self._pending_keys.add(key)
        try:
            ir = lowering.lower_unit(key, kernel, signature, convention)
        finally:
            self._pending_keys.remove(key)
        for symbol in lowering.module.foreign_symbols:
            if not self._machine.has_symbol(symbol):
                raise KernelCompileError(f"{kernel.name} calls {symbol}, which this process does not define")
        unit = LoweredUnit(key, kernel.name, ir, lowering.module.needs_gil, lowering.dependency_keys)
        self._lowered_units[key] = unit
        return unit

    def _load_lowered_units(self) -> None:
        """Compile and link the lowered units. Processes that need the same units divide them, the largest first."""
        lowered_units = list(self._lowered_units.values())
        self._lowered_units.clear()
        compilers = {
            unit.key: partial(self._compile_unit, unit)
            for unit in sorted(lowered_units, key=lambda unit: len(unit.ir), reverse=True)
        }
        compiled_units = code_cache.fill_entries(compilers)
        for unit in lowered_units:  # Each unit follows its dependencies.
            self._link_unit(unit.key, unit.name, compiled_units[unit.key])

    def _compile_unit(self, unit: LoweredUnit) -> CompiledUnit:
        start_time = time.perf_counter()
        machine_code = self._machine.compile_ir(unit.ir)
        logger.debug("compiled %s in %.3f s", unit.name, time.perf_counter() - start_time)
        return CompiledUnit(machine_code, unit.needs_gil, unit.dependency_keys)

    def _link_unit(self, key: str, name: str, unit: CompiledUnit) -> LoadedUnit:
        for symbol in object_symbols.keys() - self._defined_symbols:
            self._machine.define_symbol(symbol, id(object_symbols[symbol]))
            self._defined_symbols.add(symbol)
        address = self._machine.load_object(unit.machine_code, key)
        if sys.is_stack_trampoline_active():
            _write_perf_map_entry(name, address, self._machine.get_code_size(unit.machine_code))
        self._units[key] = LoadedUnit(key, address, unit.needs_gil)
        return self._units[key]


_lock = threading.RLock()
_create_loader = cache(_UnitLoader)
if hasattr(os, "register_at_fork"):  # A child must not inherit a lock whose owner is another thread.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load_kernel(kernel: Kernel, signature: KernelSignature, convention: CallingConvention) -> LoadedUnit:
    """Return the specialization of `kernel` for `signature`, as a function with `convention`."""
    with _lock:
        return _create_loader().load_kernel(kernel, signature, convention)


def initialize_llvm() -> None:
    """Load LLVM now, so that a process which is waiting for work does not load it for its first kernel."""
    with _lock:
        _create_loader()


def _write_perf_map_entry(name: str, address: int, size_bytes: int) -> None:
    """Add the unit of the kernel `name`, which has `size_bytes` of code, to Python's symbol file for Linux `perf`."""
    # Each unit starts on a new page, and its internal functions may precede its exported function at `address`.
    start_address = address - address % mmap.PAGESIZE
    ctypes.pythonapi.PyUnstable_WritePerfMapEntry(
        ctypes.c_void_p(start_address), ctypes.c_size_t(size_bytes), f"kernel::{name}".encode()
    )


def _hash_compiler_source() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
