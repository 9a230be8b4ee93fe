"""Run a script as `__main__`: completely in the driver, and in a task up to its first job instance, as mrjob does."""

import ast
import io
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import reduce
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from mrjob.job import MRJob

from mapfold.adapters.mrjob.overlay import DirectoryOverlay


class _StopScript(BaseException):
    """Stops a script in a task, at the creation of the first job instance."""


class MrjobScript(NamedTuple):
    """A script's source, which is shipped with the job, and the driver's working directory."""

    path: str
    source: str
    working_directory: str

    @classmethod
    def from_path(cls, path: str) -> MrjobScript:
        return cls(os.path.abspath(path), decode_source(Path(path).read_bytes()), os.getcwd())

    @contextmanager
    def install_main_module(self) -> Iterator[ModuleType]:
        """Install an empty `__main__` for the script's classes, and add the script's directory to `sys.path`."""
        module = ModuleType("__main__")
        module.__file__ = self.path if os.path.exists(self.path) else os.path.abspath(os.path.basename(self.path))
        linecache.cache[self.path] = len(self.source), None, io.StringIO(self.source).readlines(), self.path
        original_main = sys.modules["__main__"]
        sys.modules["__main__"] = module
        try:
            with patch_attribute(sys, "path", [os.path.dirname(os.path.realpath(self.path)), *sys.path]):
                yield module
        finally:
            sys.modules["__main__"] = original_main

    def run(self, module: ModuleType, statements: list[ast.stmt] | None = None) -> None:
        """Execute `statements`, by default the entire script, in `module`."""
        code = self.source if statements is None else ast.Module(statements, [])
        exec(compile(code, self.path, "exec", dont_inherit=True), vars(module))

    def load_job_class(
        self, overlay: DirectoryOverlay, main_module: ModuleType, module_name: str, class_name: str
    ) -> Any:
        """In a task, load the job class `class_name` of the module `module_name`.

        mrjob's default runner lets the top level read files in the driver's directory and beside the script, so it
        runs in `overlay`, where its writes stay private. From `if __name__` on, the working directory is the task's.
        """
        directory = (
            overlay.mirror_directory(self.working_directory) if os.path.isdir(self.working_directory) else Path()
        )
        if os.path.exists(self.path):
            main_module.__file__ = str(overlay.mirror_file(self.path))
        if module_name != "__main__":
            with chdir(directory):
                return reduce(getattr, class_name.split("."), import_module(module_name))

        def intercept_init(job: MRJob, *args: object, **kwargs: object) -> None:
            created_classes.append(type(job))
            raise _StopScript

        created_classes: list[type] = []
        body = ast.parse(self.source, self.path).body
        guard_index = next((index for index, statement in enumerate(body) if _is_main_guard(statement)), len(body))
        with patch_attribute(MRJob, "__init__", intercept_init), suppress(_StopScript):
            with chdir(directory):
                self.run(main_module, body[:guard_index])
            self.run(main_module, body[guard_index:])
        if created_classes and created_classes[0].__qualname__ == class_name:
            return created_classes[0]
        return reduce(getattr, class_name.split("."), main_module)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in ast.unparse(statement.test)


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute `name` of `owner` to `value` within the block."""
    original_value = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original_value)
