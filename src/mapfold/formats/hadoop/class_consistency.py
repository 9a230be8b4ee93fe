"""Check that all part files of an output inferred the same key and value classes.

Without this check, whether mixed types fail a job would depend on how the records are partitioned.
"""

from collections.abc import Mapping, Sequence

from mapfold.errors import NonRetryableError
from mapfold.formats.hadoop.header import FieldReader, read_header
from mapfold.fs.paths import get_base_name, get_parent_path
from mapfold.fs.registry import open_file


def check_class_consistency(paths: Sequence[str], conf: Mapping[str, str]) -> None:
    """Raise `NonRetryableError` if the nonempty SequenceFiles in `paths` differ in key or value class."""
    first_part: tuple[str, str] | None = None
    for path in paths:
        with open_file(path, conf) as file:
            if file.read(3) != b"SEQ":  # A side file may be named like a part.
                continue
            file.seek(0)
            field_reader = FieldReader(file)
            header = read_header(field_reader)
            if file.tell() == field_reader.size_bytes:
                continue
        name = get_base_name(get_parent_path(path) if get_base_name(path) == "data" else path)
        classes = f"({header.key_class}, {header.value_class})"
        first_part = first_part or (name, classes)
        first_name, first_classes = first_part
        if classes != first_classes:
            raise NonRetryableError(
                f"the keys of an output must have one type, and so must its values, but {first_name} has "
                f"{first_classes} and {name} has {classes}. Convert one to the other"
            )
