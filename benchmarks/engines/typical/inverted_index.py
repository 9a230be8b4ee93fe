"""List the five documents in which each word is most frequent."""

import heapq
import re

from typical.common import STOP_WORDS

WORD_PATTERN = re.compile(r"[\w']+")


def map_inverted_index(offset, line):
    if "\t" not in line:
        return
    document_id, text = line.split("\t", 1)
    counts = {}
    for word in WORD_PATTERN.findall(text.lower()):
        if word not in STOP_WORDS:
            counts[word] = counts.get(word, 0) + 1
    for word, count in counts.items():
        yield word, (count, document_id)


def reduce_inverted_index(word, postings):
    yield word, " ".join(f"{document_id}:{count}" for count, document_id in heapq.nlargest(5, postings))


FUNCTIONS = {"mapper": map_inverted_index, "reducer": reduce_inverted_index}
