import heapq
import re

from mrjob.job import MRJob
from mrjob.step import MRStep

WORD_PATTERN = re.compile(r"\w+")


class TopWordsJob(MRJob):
    """Three steps, of which the last two have no mapper."""

    def steps(self):
        return [
            MRStep(mapper=self.emit_words, combiner=self.sum_counts, reducer=self.key_by_length),
            MRStep(reducer=self.select_top_words),
            MRStep(reducer=self.merge_top_words),
        ]

    def emit_words(self, _, line):
        return [(word.lower(), 1) for word in WORD_PATTERN.findall(line)]

    def sum_counts(self, word, counts):
        yield word, sum(counts)

    def key_by_length(self, word, counts):
        yield len(word), (sum(counts), word)

    def select_top_words(self, length, pairs):
        for pair in heapq.nlargest(2, pairs):
            yield None, pair

    def merge_top_words(self, _, pairs):
        yield from sorted(pairs)


if __name__ == "__main__":
    TopWordsJob.run()
