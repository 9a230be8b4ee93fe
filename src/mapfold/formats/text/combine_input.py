"""Text input that packs several files into one split."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.formats.input import RecordReader, Split, compute_split_size
from mapfold.formats.text.input import LineReader, TextInputFormat
from mapfold.records.batch import Batch


@dataclass(frozen=True)
class CombinedSplit(Split):
    """Several file splits for one map task. `path` and `start` are those of the first, and `length` is the total."""

    splits: tuple[Split, ...] = ()

    def files(self) -> Sequence[str]:
        return [file_split.path for file_split in self.splits]


def combine_splits(file_splits: Sequence[Split]) -> CombinedSplit:
    """Return one split that reads `file_splits`, which must not be empty."""
    total_bytes = sum(file_split.length for file_split in file_splits)
    return CombinedSplit(file_splits[0].path, file_splits[0].start, total_bytes, tuple(file_splits))


def get_file_splits(split: Split) -> Sequence[Split]:
    """Return the splits that `split` combines, or only `split` if it is not a `CombinedSplit`."""
    return split.splits if isinstance(split, CombinedSplit) else [split]


class CombineTextInputFormat(TextInputFormat):
    """Reads the records of `TextInputFormat`, and packs consecutive files into splits of the maximum split size."""

    def split_files(self, files: Sequence[tuple[str, int]], conf: Configuration) -> list[Split]:
        total_bytes = sum(length for _, length in files)
        limit_bytes = settings.SPLIT_MAX.get_value(conf) or int(compute_split_size(total_bytes, conf))
        groups: list[list[Split]] = []
        filled_bytes = limit_bytes
        for path, length in files:
            for file_split in self._split_file(path, length, limit_bytes, conf):
                if filled_bytes >= limit_bytes:
                    groups.append([])
                    filled_bytes = 0
                groups[-1].append(file_split)
                filled_bytes += file_split.length
        return [combine_splits(group) for group in groups]

    def reader(self, split: Split, conf: Configuration) -> RecordReader:
        assert isinstance(split, CombinedSplit)
        return _CombinedReader(split, conf)

    def _split_file(self, path: str, length: int, limit_bytes: int, conf: Configuration) -> Iterator[Split]:
        """Yield splits of `path` of up to `limit_bytes`. As in Hadoop, the last two are equal, to avoid a tiny one."""
        start = 0
        while length - start > limit_bytes and self.splittable(path, conf):
            size_bytes = min(limit_bytes, (length - start) // 2)
            yield Split(path, start, size_bytes)
            start += size_bytes
        yield Split(path, start, length - start)


class _CombinedReader(RecordReader):
    """Reads the file splits of a `CombinedSplit` in order."""

    def __init__(self, split: CombinedSplit, conf: Configuration) -> None:
        self._split = split
        self._conf = conf
        self._current_reader: LineReader | None = None
        self._completed_bytes = 0

    def batches(self, size_bytes: int) -> Iterator[Batch]:
        for file_split in self._split.splits:
            with closing(LineReader(file_split, self._conf)) as self._current_reader:
                self._current_reader.on_bad_record = self.on_bad_record
                yield from self._current_reader.batches(size_bytes)
            self._current_reader = None
            self._completed_bytes += file_split.length

    def progress(self) -> float:
        current_bytes = (
            self._current_reader.progress() * self._current_reader.split.length if self._current_reader else 0
        )
        return (self._completed_bytes + current_bytes) / max(self._split.length, 1)

    def close(self) -> None:
        if self._current_reader:
            self._current_reader.close()
