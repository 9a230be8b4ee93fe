"""The working directory of a program.

As on a cluster, each attempt has its own, since programs create scratch files with fixed names. As in Hadoop's local
mode, the files in the driver's working directory are accessible without being shipped.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from itertools import islice
from pathlib import Path

from mapfold.fs.links import create_link

_MAX_LINKS = 2000


class CommandFiles:
    """The driver's files that the command `argv` names. The driver creates the instance."""

    def __init__(self, argv: Sequence[str]) -> None:
        self._driver_directory = os.getcwd()
        # A link cannot represent the parent directory, so such paths become absolute.
        self.argv = [os.path.abspath(arg) if arg.startswith("../") and os.path.isfile(arg) else arg for arg in argv]
        self._link_names = [Path(arg).parts[0] for arg in argv if os.path.isfile(arg) and not os.path.isabs(arg)]
        candidate_paths = {shutil.which(argv[0]) or "", *argv, *re.split(r"[\s|;&<]", " ".join(argv))}
        # Part of the job's fingerprint, so that a resume detects an edit to a script that is not shipped.
        self._file_versions = [
            (os.path.getsize(path), os.path.getmtime(path)) for path in sorted(candidate_paths) if os.path.isfile(path)
        ]

    @contextmanager
    def enter_working_directory(self, scratch_directory: Path) -> Iterator[None]:
        """Change to a directory below the attempt's `scratch_directory` that has links to the command's files.

        If the job ships no files, the driver's other files are linked too. A job that ships files was written for a
        cluster, and may write to a name that one of the user's files has.
        """
        link_names = [*self._link_names]
        working_directory = Path.cwd()
        if not working_directory.is_relative_to(scratch_directory.resolve()):
            working_directory = scratch_directory / "cwd"
            working_directory.mkdir(exist_ok=True)
            # The driver's directory does not exist on a cluster node.
            with suppress(OSError), os.scandir(self._driver_directory) as entries:
                link_names += (entry.name for entry in islice(entries, _MAX_LINKS))
        for name in link_names:
            with suppress(FileExistsError):
                target = os.path.join(self._driver_directory, name)
                create_link(working_directory / name, target, is_optional=name not in self._link_names)
        with chdir(working_directory):
            yield
