from collections import Counter

from mrjob.job import MRJob
from mrjob.step import MRStep


class InitAndFinalHooksJob(MRJob):
    def steps(self):
        return [
            MRStep(
                mapper_init=self.initialize_counts,
                mapper=self.count_words,
                mapper_final=self.emit_buffered_counts,
                reducer_init=self.initialize_counts,
                reducer=self.buffer_counts,
                reducer_final=self.emit_buffered_counts,
            ),
            MRStep(reducer=lambda letter, counts: [(letter, sum(counts))]),
        ]

    def initialize_counts(self):
        self.counts = Counter()
        yield "initialized", 0

    def count_words(self, _, line):
        self.counts.update(line.split())

    def buffer_counts(self, word, counts):
        self.counts[word[0]] += sum(counts)

    def emit_buffered_counts(self):
        yield from self.counts.items()


if __name__ == "__main__":
    InitAndFinalHooksJob.run()
