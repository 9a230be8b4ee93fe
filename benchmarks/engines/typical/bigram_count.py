"""Count the frequent pairs of adjacent words, without stop words."""

from typical.common import PUNCTUATION, STOP_WORDS, sum_frequent_values, sum_values


def tokenize_text(text):
    words = [word.strip(PUNCTUATION) for word in text.lower().split()]
    return [word for word in words if word and word not in STOP_WORDS]


def map_bigram_count(offset, line):
    words = tokenize_text(line)
    for index in range(len(words) - 1):
        yield f"{words[index]} {words[index + 1]}", 1


FUNCTIONS = {"mapper": map_bigram_count, "combiner": sum_values, "reducer": sum_frequent_values}
