"""Prevent Arrow from importing pandas until user code does.

If pandas is installed, Arrow imports it when it builds its first array. That raises the CPU time of a worker's
start-up by about 40% (from 0.69 s to 0.95 s on a loaded machine).
"""

import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import pyarrow as pa


def defer_pandas_import() -> None:
    """Make Arrow treat pandas as not installed until other code imports pandas."""
    if "pandas" in sys.modules:
        return
    finder = _PandasFinder()
    sys.meta_path.insert(0, finder)
    pa.array([0])  # Arrow's import fails, and is retried only when a pandas object is requested.
    finder.is_blocking = False


class _PandasFinder:
    """An import hook that first blocks pandas, and later makes Arrow detect the import of pandas.

    Without the second step, Arrow would convert a Series as an ordinary sequence.
    """

    def __init__(self) -> None:
        self.is_blocking = True
        self._is_delegating = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "pandas" or self._is_delegating:
            return None
        if self.is_blocking:
            raise ModuleNotFoundError(name=name)
        self._is_delegating = True
        try:
            spec = find_spec(name)
        finally:
            self._is_delegating = False
        if spec and spec.loader:
            exec_module = spec.loader.exec_module

            def exec_module_and_notify_arrow(module: ModuleType) -> None:
                exec_module(module)
                with suppress(ImportError):  # This pandas version is too old for Arrow.
                    pa.array([0]).to_pandas()

            spec.loader.exec_module = exec_module_and_notify_arrow  # type: ignore[method-assign]
        return spec
