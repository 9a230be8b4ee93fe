"""List the documents that contain each word: `python inverted_index.py IN... OUT`.

Each input line is a document: its name, a tab, its text.
"""

import re
import unicodedata

from mapfold import Job

# \w alone would split a word at each combining mark, such as a vowel in Hindi.
COMBINING_MARKS = "".join(char for char in map(chr, range(0x10000)) if unicodedata.category(char).startswith("M"))
WORD_PATTERN = re.compile(rf"[\w{COMBINING_MARKS}]+")


def tokenize_document(name, text):
    for word in set(WORD_PATTERN.findall(unicodedata.normalize("NFC", text).lower())):
        yield word, name


def sort_postings(word, names):
    yield word, sorted(names)


Job(mapper=tokenize_document, reducer=sort_postings, input_format="keyvalue").main()
