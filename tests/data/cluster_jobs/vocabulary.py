"""A sibling of the script, which the driver imports."""

import mapfold

WORD_SUFFIX = ""


def tokenize_line(offset, line):
    from tools.cleaning import normalize_word  # Only tasks import this, from a package without an __init__.py.

    mapfold.context().counter("lines", "long" if len(line) > 40 else "short").increment()
    for word in line.split():
        yield normalize_word(word) + WORD_SUFFIX, 1


def parse_amount(text):
    return int(text)
