"""An mrjob script writes the same lines and counters with and without the JIT."""

import json
import logging

import pytest

from helpers import read_parts
from mapfold.cli.main import main

SCRIPT = """
from mrjob.job import MRJob

class WordLengths(MRJob):
    def mapper(self, _, line):
        self.increment_counter("user", "lines")
        if line == "direct":
            self.stdout.write(b'"written"\\t0\\n')
        for word in line.split():
            yield word, [1.5, None] if word == "list" else len(word)

if __name__ == "__main__":
    WordLengths.run()
"""


REDUCER = """
    def reducer(self, word, lengths):
        if word == "c":
            self.stdout.write(b'"reduced"\\t0\\n')
        yield word, next(lengths)

if __name__"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "record_counts"),
    [(SCRIPT, (3, 2)), (SCRIPT.replace("\nif __name__", REDUCER), (3 + 4, 2 + 1))],
    ids=["mapper", "reducer"],
)
def test_compiled_methods_keep_the_order_of_their_lines(
    script, record_counts, inline_backend, write_file, tmp_path, capfd, monkeypatch
):
    monkeypatch.setattr(logging.getLogger("mrjob"), "handlers", [])  # Each run adds a handler.
    arguments = [
        write_file(script, "job.py"),
        write_file(b"a caf\xc3\xa9\r\ndirect\nb\ncaf\xe9\nlist c\n"),
        "--no-conf",
    ]
    counters = {}
    for mode in ("on", "off"):
        main(["mrjob", f"-Dmapfold.jit={mode}", *map(str, arguments), "-o", str(tmp_path / mode), "--json"])
        counters[mode] = json.loads(capfd.readouterr().out)["counters"]
    assert read_parts(tmp_path / "on") == read_parts(tmp_path / "off")
    assert counters["on"]["user"] == counters["off"]["user"] == {"lines": 5}
    assert tuple(counters["on"]["mapfold"].values()) == record_counts
