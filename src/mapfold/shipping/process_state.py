"""Undo the changes that an attempt makes to its worker's import path, environment, umask and process settings."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mapfold.shipping.process_settings import reload_time_zone, restore_process_settings
from mapfold.shipping.umask import get_umask
from mapfold.udf.private_apis import clear_relative_zip_caches
from mapfold.udf.user_modules import get_import_path, is_installed


@contextmanager
def restore_process_state() -> Iterator[None]:
    """Restore on exit the import path, environment variables, umask and process settings."""
    import_path = sys.path.copy()
    environment = dict(os.environ)
    umask = get_umask()
    try:
        with restore_process_settings():
            yield
    finally:
        _restore_import_path(import_path)
        os.umask(umask)
        if environment != os.environ:
            os.environ.clear()
            os.environ.update(environment)
            reload_time_zone()


def _restore_import_path(import_path: list[str]) -> None:
    """Reset `sys.path` to `import_path`, plus the directories that libraries have added, since those stay loaded."""
    library_entries = [entry for entry in get_import_path() if entry not in import_path and is_installed(entry)]
    sys.path[:] = [*import_path, *library_entries]
    clear_relative_zip_caches()  # In the next attempt's working directory, `lib.zip` is a different file.
