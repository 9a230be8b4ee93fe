"""Average the ratings of each movie, with a combiner of (total, count) pairs."""

from typical.common import MINIMUM_COUNT


def map_movie_rating(offset, line):
    user_id, movie_id, rating, timestamp = line.split("\t")
    yield int(movie_id), (int(rating), 1)


def combine_movie_rating(movie_id, pairs):
    total = count = 0
    for rating_sum, rating_count in pairs:
        total += rating_sum
        count += rating_count
    yield movie_id, (total, count)


def reduce_movie_rating(movie_id, pairs):
    total = count = 0
    for rating_sum, rating_count in pairs:
        total += rating_sum
        count += rating_count
    if count >= MINIMUM_COUNT:
        yield movie_id, str(round(total / count, 2))


FUNCTIONS = {"mapper": map_movie_rating, "combiner": combine_movie_rating, "reducer": reduce_movie_rating}
