"""Recompile functions that were pickled by value from their current source files, for `mapfold job rerun`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import CodeType

from mapfold.udf.bytecode import iter_code_objects

_is_reloading = ContextVar("is_reloading_sources", default=False)


@contextmanager
def reload_sources() -> Iterator[None]:
    """Load jobs with the current content of their source files, within the block."""
    token = _is_reloading.set(True)
    try:
        yield
    finally:
        _is_reloading.reset(token)


def is_reloading_sources() -> bool:
    return _is_reloading.get()


def reload_code(code: CodeType) -> CodeType:
    """Return the current version of `code` from its file, within `reload_sources`.

    Return `code` itself unless exactly one function there has its qualified name, and has the same free variables.
    """
    if not is_reloading_sources():
        return code
    with suppress(OSError):  # A notebook cell has no file.
        module_code = compile(Path(code.co_filename).read_bytes(), code.co_filename, "exec", dont_inherit=True)
        matches = [
            nested_code for nested_code in iter_code_objects(module_code) if nested_code.co_qualname == code.co_qualname
        ]
        if len(matches) == 1 and matches[0].co_freevars == code.co_freevars:
            return matches[0]
    return code
