"""Text formats and codecs. The baseline is the codec's library, with Python's built-in line splitting."""

import bz2
import io
import random
from functools import cache, partial
from itertools import cycle, islice

import pyarrow as pa
from isal import igzip, isal_zlib

from format_cases import BATCH_BYTES, read_splits, write_part
from mapfold.codecs.registry import CODECS
from mapfold.formats.registry import resolve_input_format, resolve_output_format
from mapfold.records.batch import Batch

# With more workers, a large compressed file is decompressed more than once, on purpose.
ONE_CORE = {"mapfold.workers": 1}
SMALL_FILE_BYTES = 50_000
RECORD_BYTES = 100
BLOCK_BYTES = 192 << 10
ARROW_NAMES = {"snappy": "snappy", "lz4": "lz4_raw"}


@cache
def generate_distinct_blocks() -> list[bytes]:
    rng = random.Random(1)
    words = [rng.randbytes(rng.randint(1, 5)).hex() for _ in range(5000)]
    return [
        "".join(f"{rng.choice(words)}\t{' '.join(rng.choices(words, k=10))}\n" for _ in range(13_000)).encode()
        for _ in range(8)
    ]


def generate_blocks(megabytes: float) -> list[bytes]:
    """Return blocks of about 1 MB of key-value lines. They repeat at a distance larger than any codec's window."""
    return list(islice(cycle(generate_distinct_blocks()), max(round(megabytes), 1)))


def count_lines(file) -> int:
    with io.TextIOWrapper(file, "utf-8") as text:
        return sum(map(len, iter(partial(text.readlines, BATCH_BYTES), [])))


def count_lines_in_blocks(blocks) -> int:
    """Count the lines in `blocks`, for a library that has no file object."""
    line_count = 0
    partial_line = ""
    for block in blocks:
        *lines, partial_line = (partial_line + block.decode()).split("\n")
        line_count += len(lines)
    return line_count


def read_raw_blocks(codec_name, path):
    with open(path, "rb") as file:
        if codec_name == "deflate":
            yield from map(isal_zlib.decompressobj().decompress, iter(partial(file.read, BLOCK_BYTES), b""))
        while header := file.read(8):
            chunk = file.read(int.from_bytes(header[4:]))
            yield pa.decompress(chunk, int.from_bytes(header[:4]), ARROW_NAMES[codec_name], asbytes=True)


OPENERS = {
    "plain": open,
    "gzip": partial(igzip.open, compresslevel=isal_zlib.ISAL_DEFAULT_COMPRESSION),
    "bzip2": bz2.open,
    "zstd": lambda path, mode: (pa.input_stream if mode == "rb" else pa.output_stream)(path, "zstd"),
}


def write_baseline_file(codec, path, blocks) -> None:
    """Write `blocks` to `path` with the library of `codec` alone."""
    codec_name = codec.name if codec else "plain"
    with OPENERS.get(codec_name, open)(path, "wb") as file:
        if codec_name in OPENERS:
            for block in blocks:
                file.write(block)
        elif codec_name == "deflate":
            compressor = isal_zlib.compressobj()
            file.writelines(map(compressor.compress, blocks))
            file.write(compressor.flush())
        else:
            for block in blocks:
                for start in range(0, len(block), BLOCK_BYTES):
                    content = block[start : start + BLOCK_BYTES]
                    chunk = pa.compress(content, ARROW_NAMES[codec_name])
                    file.writelines([len(content).to_bytes(4), len(chunk).to_bytes(4), chunk])


def prepare_text_read(codec, directory, megabytes, format_name="text", conf=ONE_CORE):
    codec_name = codec.name if codec else "plain"
    path = directory / f"in{codec.extension if codec else ''}"
    write_baseline_file(codec, path, generate_blocks(megabytes))

    def run_baseline(_):
        return (
            count_lines(OPENERS[codec_name](path, "rb"))
            if codec_name in OPENERS
            else count_lines_in_blocks(read_raw_blocks(codec_name, path))
        )

    return lambda _: read_splits(resolve_input_format(format_name), path, conf), run_baseline


def prepare_text_write(codec, directory, megabytes):
    blocks = generate_blocks(megabytes)
    pairs = {block: [line.split("\t") for line in block.decode().splitlines()] for block in set(blocks)}
    batches = {block: Batch(*map(pa.array, zip(*rows, strict=True))) for block, rows in pairs.items()}
    compress_setting = "mapreduce.output.fileoutputformat.compress"
    conf = {compress_setting: True, f"{compress_setting}.codec": codec.name} if codec else {}

    def run_baseline(output_path):
        write_baseline_file(
            codec, output_path / "part", ("\n".join([*map("\t".join, pairs[block]), ""]).encode() for block in blocks)
        )
        return sum(len(pairs[block]) for block in blocks)

    return lambda output_path: write_part(
        resolve_output_format("text"), output_path, [batches[block] for block in blocks], conf
    ), run_baseline


def prepare_key_value_read(directory, megabytes):
    run_mapfold, _ = prepare_text_read(None, directory, megabytes, "keyvalue")

    def run_baseline(_):
        with open(directory / "in", encoding="utf-8") as file:
            return sum(1 for line in file if line.partition("\t"))

    return run_mapfold, run_baseline


def prepare_fixed_read(directory, megabytes):
    path = directory / "in"
    write_baseline_file(
        None, path, [block[: len(block) - len(block) % RECORD_BYTES] for block in generate_blocks(megabytes)]
    )

    def run_baseline(_):
        with open(path, "rb") as file:
            return sum(1 for _ in iter(partial(file.read, RECORD_BYTES), b""))

    return lambda _: read_splits(
        resolve_input_format("fixed"), path, {"fixedlengthinputformat.record.length": RECORD_BYTES}
    ), run_baseline


def prepare_small_files_read(format_name, count_records, directory, megabytes):
    input_directory = directory / "in"
    input_directory.mkdir()
    block = generate_blocks(1)[0]
    content = block[: block.index(b"\n", SMALL_FILE_BYTES) + 1]
    for index in range(int(megabytes * 1e6) // SMALL_FILE_BYTES):
        (input_directory / f"{index:05}").write_bytes(content)
    return lambda _: read_splits(resolve_input_format(format_name), input_directory), lambda _: sum(
        map(count_records, sorted(input_directory.iterdir()))
    )


def count_file_lines(path) -> int:
    return count_lines(path.open("rb"))


CASES = {
    "read-text": partial(prepare_text_read, None),
    "write-text": partial(prepare_text_write, None),
    **{f"read-text-{codec.name}": partial(prepare_text_read, codec) for codec in CODECS},
    **{f"write-text-{codec.name}": partial(prepare_text_write, codec) for codec in CODECS},
    "read-keyvalue": prepare_key_value_read,
    "read-nline": partial(
        prepare_text_read, None, format_name="nline", conf={"mapreduce.input.lineinputformat.linespermap": 100_000}
    ),
    "read-fixed": prepare_fixed_read,
    "read-text-small-files": partial(prepare_small_files_read, "text", count_file_lines),
    "read-combined": partial(prepare_small_files_read, "combined", count_file_lines),
    "read-wholefile": partial(prepare_small_files_read, "wholefile", lambda path: bool(path.read_bytes())),
}
