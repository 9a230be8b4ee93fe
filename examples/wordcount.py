"""Count words: `python wordcount.py IN... OUT`."""

from mapfold import Job


def tokenize_line(offset, line):
    for word in line.split():
        yield word, 1


def sum_counts(word, counts):
    yield word, sum(counts)


Job(mapper=tokenize_line, combiner=sum_counts, reducer=sum_counts).main()
