"""Distinguish user modules from libraries, and find their source files.

`user_packages` is always the result of `get_user_packages`: top-level packages that are user code even if installed.
"""

import os
import sys
import sysconfig
from collections.abc import Collection
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from itertools import compress
from pathlib import Path
from types import ModuleType

from mapfold.udf.bytecode import BytecodeAnalysis
from mapfold.udf.private_apis import is_module_initializing

_MAPFOLD_PACKAGE = __name__.partition(".")[0]
_STDLIB_DIRECTORY = sysconfig.get_path("stdlib")


def get_import_path() -> list[str]:
    """Return the entries of `sys.path` as absolute paths."""
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def get_top_level_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def is_user_module(module_name: str | None, user_packages: Collection[str] = ()) -> bool:
    """Return whether the module `module_name` is not installed, or belongs to one of `user_packages`."""
    package = get_top_level_package(module_name or "__main__")
    if package == _MAPFOLD_PACKAGE or package in sys.builtin_module_names:
        return False
    if package == "__main__" or (package in user_packages and package not in sys.stdlib_module_names):
        return True
    module = sys.modules.get(package)
    spec = vars(module).get("__spec__") if isinstance(module, ModuleType) else _find_spec(package)
    if spec is None:
        module_file = get_module_file(module)
        return module is None or bool(module_file and not is_installed(module_file))
    location = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
    return location is not None and not is_installed(location)


def list_user_modules(user_packages: Collection[str] = ()) -> dict[str, ModuleType]:
    """Return the loaded modules for which `is_user_module` is true with `user_packages`, by name."""
    modules = sys.modules.copy()
    # Libraries load thousands of modules in a few packages.
    package_names = [name.partition(".")[0] for name in modules]
    own_packages = {package for package in set(package_names) if is_user_module(package, user_packages)}
    return dict(compress(modules.items(), map(own_packages.__contains__, package_names)))


def get_module_file(module: object) -> str | None:
    """Return the `__file__` of `module`, without the attribute access that would load a lazily loaded module."""
    return vars(module).get("__file__") if type(module) is ModuleType else None


@cache
def is_installed(path: str) -> bool:
    """Return whether `path` is in the standard library or in a directory of installed packages."""
    components = path.split(os.sep)
    if "site-packages" in components or "dist-packages" in components:
        return True
    return path.startswith(_STDLIB_DIRECTORY)


def unload_user_modules(user_packages: Collection[str]) -> None:
    """Remove the user modules from `sys.modules`, so that the next attempt imports them again.

    A package that contains an extension module cannot be imported twice, and stays loaded.
    """
    loaded_packages = {get_top_level_package(name) for name in list(sys.modules)} - {"__main__"}
    packages_to_unload = [package for package in loaded_packages if is_user_module(package, user_packages)]
    for package in packages_to_unload:
        module_names = [name for name in list(sys.modules) if get_top_level_package(name) == package]
        if not any(_is_extension_module(sys.modules[name]) for name in module_names):
            for name in module_names:
                del sys.modules[name]


def _is_extension_module(module: ModuleType) -> bool:
    return (get_module_file(module) or "").endswith(tuple(EXTENSION_SUFFIXES))


def find_unimportable_modules() -> list[ModuleType]:
    """Return the user modules that a worker could not find, or whose import would submit the job again."""
    modules = []
    for name, module in list_user_modules().items():
        if name == "__main__" or not get_module_file(module) or module.__name__ != name:
            continue
        if is_module_initializing(module) or not _is_importable(get_top_level_package(name)):
            modules.append(module)
    return modules


def find_source_files(module_names: Collection[str], user_packages: Collection[str]) -> dict[Path, Path]:
    """Return the source files of the user packages that contain `module_names`, and of those they import, recursively.

    Each key is the file's path relative to its entry of `sys.path`. The keys are sorted.
    """
    pending_packages = {get_top_level_package(name) for name in module_names}
    visited_packages = set()
    source_files: dict[Path, Path] = {}
    while pending_packages:
        package = pending_packages.pop()
        visited_packages.add(package)
        if not package or not is_user_module(package, user_packages):
            continue
        for relative_path, path in _list_package_sources(package).items():
            if path.is_file():  # An editor's lock file is a dangling link that is named like a module.
                source_files[relative_path] = path
                pending_packages |= _parse_imported_packages(path) - visited_packages
    return dict(sorted(source_files.items()))


def find_user_sources(module_names: Collection[str], user_packages: Collection[str]) -> dict[Path, Path]:
    """Return `find_source_files` for `module_names`, the loaded modules and the modules in the script's directory."""
    sibling_names = [path.stem for path in Path(get_import_path()[0]).glob("*.py")]
    return find_source_files({*module_names, *sys.modules, *sibling_names} - {"__main__"}, user_packages)


def _parse_imported_packages(path: Path) -> set[str]:
    """Return the top-level packages that the source file at `path` imports."""
    try:
        code = compile(path.read_bytes(), path, "exec")
    except OSError, SyntaxError, ValueError:  # The error is raised again if a task imports the file.
        return set()
    return {get_top_level_package(statement.name) for statement in BytecodeAnalysis(code).imports}


def _list_package_sources(package: str) -> dict[Path, Path]:
    """Return the source files of the top-level `package`, by their paths relative to its entry of `sys.path`."""
    if package == "__main__":  # A notebook has no `__file__`. The KeyError makes its fingerprint unique.
        return {Path("__main__.py"): Path(vars(sys.modules[package])["__file__"])}
    spec = _find_spec(package)
    if spec is None:
        return {}
    if spec.submodule_search_locations:
        return {
            package / path.relative_to(directory): path
            for directory in spec.submodule_search_locations
            for path in Path(directory).rglob("*.py")
        }
    if spec.origin and spec.origin.endswith(".py"):
        return {Path(f"{package}.py"): Path(spec.origin)}
    return {}


def _is_importable(package: str) -> bool:
    """Return whether a new import of `package` would find the file from which it is loaded."""
    spec = _find_spec(package)
    return spec is not None and spec.origin == get_module_file(sys.modules.get(package))


def _find_spec(package: str) -> ModuleSpec | None:
    """Search for `package` with the finders of `sys.meta_path`, ignoring `sys.modules`."""
    if not package:
        return None
    specs = (finder.find_spec(package, None) for finder in sys.meta_path)
    return next(filter(None, specs), None)
