"""The file of an existing table whose format and columns a job's new partitions must have."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from mapfold.commit.output_store import OutputStore
from mapfold.conf.settings.datasets import CHECK_TABLE_SCHEMA
from mapfold.errors import NonRetryableError
from mapfold.fs.globs import is_partition_name
from mapfold.fs.partition_filter import decode_partition_name


class RetainedFile(NamedTuple):
    """A file in a partition that the job does not replace, with its `name` in the table and its absolute `path`."""

    name: str
    path: str

    @property
    def partition_columns(self) -> list[str]:
        """The columns in the file's directory names. Some writers store them in the file too."""
        return [decode_partition_name(name)[0] for name in self.name.split("/")[:-1] if is_partition_name(name)]

    def make_mismatch_error(self, reason: str) -> NonRetryableError:
        """Return the error for new partitions that differ from this file, for `reason`."""
        return NonRetryableError(
            f"the new partitions do not match {self.path}: {reason}. Declare the output's `columns`, and rewrite any "
            f"partitions that differ from them. To allow different schemas, set {CHECK_TABLE_SCHEMA.name}=false"
        )

    def make_untyped_column_error(self, name: str, job_type: str) -> NonRetryableError:
        """Return the error for the column `name`, which has no type in this file and `job_type` in the job."""
        return NonRetryableError(
            f"the new partitions do not match {self.path}: the column {name!r} is {job_type} in the job, but has no "
            "type in the table, where it has had only None or empty lists. Declare all columns with their types in "
            "the output format's `columns`. Then write every existing partition again, either in one run or in "
            f"several with {CHECK_TABLE_SCHEMA.name}=false, and run this job again"
        )


def find_retained_file(store: OutputStore, names: Iterable[str]) -> RetainedFile | None:
    """Return the first file of the table in `store` that stays when the output files `names` are published."""
    from mapfold.commit.table_layout import TableLayout  # Imported lazily, for a fast start-up.

    layout = TableLayout(store)
    path = next(layout.iter_retained_files(set(layout.plan_replacements(names)[1])), None)
    return None if path is None else RetainedFile(path[len(store.location) + 1 :].replace(os.sep, "/"), path)
