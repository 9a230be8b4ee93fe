"""Read a CSV or JSON Lines file through its input format, without a job."""

from contextlib import closing

from helpers import SPLIT_SIZE
from mapfold import Configuration


def read_rows(input_format, path, split_bytes=1 << 30, conf=None, bad_records=None, batch_bytes=None):
    """Return the rows of all splits. If `bad_records` is a list, append each bad record to that list."""
    conf = Configuration({SPLIT_SIZE: split_bytes, **(conf or {})})
    rows = []
    for split in input_format.splits([str(path)], conf):
        with closing(input_format.reader(split, conf)) as reader:
            if bad_records is not None:
                reader.on_bad_record = lambda error, record: bad_records.append(record)
            rows += [row for batch in reader.batches(batch_bytes or min(split_bytes, 1 << 20)) for _, row in batch]
    return rows
