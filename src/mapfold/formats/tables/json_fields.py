"""Check that the fields which are declared for JSON Lines input occur in it."""

import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress

import pyarrow as pa
import pyarrow.compute as pc

from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import MIB
from mapfold.conf.settings import tables
from mapfold.errors import InputError, ValidationError, truncated_repr
from mapfold.formats.input import Split
from mapfold.formats.tables.schema import suggest_name
from mapfold.formats.text.input import LineReader
from mapfold.records.columns import to_list

logger = logging.getLogger(__name__)

_BATCH_BYTES = 1 << 16
_SAMPLE_RECORD_COUNT = 1000
_WARNING_BYTES = 256 * MIB


def check_declared_fields(fields: Collection[str], splits: Sequence[Split], conf: Configuration) -> None:
    """Read `splits` until each of `fields` has occurred, which is usually in the first record, or raise ValueError.

    After a sample, whose names appear in the message, only the lines that may contain a missing name are parsed.
    """
    missing_fields = set(fields)
    sample_names: set[str] = set()
    record_count = 0
    scanned_bytes = 0
    try:
        for lines in _read_lines(splits, conf):
            if scanned_bytes < _WARNING_BYTES <= scanned_bytes + lines.nbytes:
                description = _describe_missing_field(missing_fields, sample_names)
                logger.warning("searching the rest of the input, since so far %s", description)
            scanned_bytes += lines.nbytes
            if record_count >= _SAMPLE_RECORD_COUNT and lines.type == pa.string():
                lines = _filter_candidates(lines, missing_fields)
            for names in _parse_field_names(lines):
                missing_fields.difference_update(names)
                if not missing_fields:
                    return
                if record_count < _SAMPLE_RECORD_COUNT:
                    sample_names.update(names)
                record_count += 1
    except InputError:
        return  # The map that reads this split reports the error.
    if record_count:
        raise ValidationError(_describe_missing_field(missing_fields, sample_names))


def _read_lines(splits: Sequence[Split], conf: Configuration) -> Iterator[pa.Array]:
    for split in splits:
        with closing(LineReader(split, conf)) as reader:
            reader.on_bad_record = lambda error, record: None
            yield from (batch.values for batch in reader.batches(_BATCH_BYTES))


def _filter_candidates(lines: pa.Array, names: Collection[str]) -> pa.Array:
    """Return the lines that have one of `names` as a key, or an escape that may encode a name."""
    if not all(re.fullmatch(r"[\w .-]+", name, re.ASCII) for name in names):
        return lines
    pattern = rf'"({"|".join(map(re.escape, names))})"|\\u00[2-7]'
    return lines.filter(pc.match_substring_regex(lines.view(pa.binary()), pattern))


def _parse_field_names(lines: pa.Array) -> Iterator[Collection[str]]:
    for line in to_list(lines):
        record = None
        with suppress(ValueError, RecursionError):
            record = json.loads(line)
        if type(record) is dict:
            yield record.keys()


def _describe_missing_field(missing_fields: Collection[str], names: Collection[str]) -> str:
    field = min(missing_fields)
    hint = suggest_name(field, names) or f"The fields are {truncated_repr(sorted(names))}. "
    return (
        f"a type is declared for {field!r}, but no record has this field. {hint}"
        f"If the field may be absent, list its name in `optional_fields` ({tables.JSONL_OPTIONAL_FIELDS.name})"
    )
