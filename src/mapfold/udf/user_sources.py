"""Read the source text of the user code in this process."""

import sys
from contextlib import suppress
from pathlib import Path

from mapfold.udf.private_apis import get_in_memory_sources
from mapfold.udf.user_modules import get_module_file, is_installed

GENERATED_FILE_PREFIX = "<fused steps "  # The start of the file name of each function that Mapfold generates.


def read_user_sources() -> str:
    """Return the command line, a notebook's cells and the source of each loaded module that is not installed."""
    sources = ["".join(lines) for lines in get_in_memory_sources().values()]
    for module_name, module in list(sys.modules.items()):
        path = get_module_file(module)
        if path and path.endswith(".py") and not is_installed(path) and not module_name.startswith("mapfold"):
            with suppress(OSError):
                sources.append(Path(path).read_text("utf-8", "replace"))
    return "\n".join([*sys.orig_argv, *sources])
