"""Count the words of a text, without case and punctuation."""

from typical.common import PUNCTUATION, sum_values


def map_word_frequency(offset, line):
    for word in line.lower().split():
        word = word.strip(PUNCTUATION)
        if word:
            yield word, 1


FUNCTIONS = {"mapper": map_word_frequency, "combiner": sum_values, "reducer": sum_values}
