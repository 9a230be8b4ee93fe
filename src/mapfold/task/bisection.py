"""Find the rows of a batch on which a batch function fails."""

from collections.abc import Callable, Iterator


def bisect_failed_rows(
    rows: range, error: Exception, run_rows: Callable[[range], Exception | None]
) -> Iterator[tuple[range, Exception]]:
    """Yield the minimal failing subranges of `rows` in order, each with its error.

    `rows` has already failed with `error`. `run_rows` is called lazily on halves, and returns their error or None.
    A range of several rows is minimal if both of its halves succeed.

    >>> run_rows = lambda rows: ValueError() if 2 in rows or 5 in rows else None
    >>> [rows for rows, _ in bisect_failed_rows(range(8), ValueError(), run_rows)]
    [range(2, 3), range(5, 6)]
    """
    is_minimal = True
    if len(rows) > 1:
        middle_index = len(rows) // 2
        for half_rows in rows[:middle_index], rows[middle_index:]:
            half_error = run_rows(half_rows)
            if half_error is not None:
                is_minimal = False
                yield from bisect_failed_rows(half_rows, half_error, run_rows)
    if is_minimal:
        yield rows, error
