"""The constants and reducers that several jobs use."""

PUNCTUATION = ".,;:!?\"'()"
MINIMUM_COUNT = 3
STOP_WORDS = {"the", "of", "and", "to", "a", "in", "is", "it", "that", "for", "was", "on", "with", "as", "at", "by"}


def sum_values(key, values):
    yield key, sum(values)


def sum_frequent_values(key, values):
    total = sum(values)
    if total >= MINIMUM_COUNT:
        yield key, total
