"""Compute the mean and standard deviation of the speed of taxi trips from each zone."""

import logging
import math

logger = logging.getLogger(__name__)


def map_trip_speed(offset, line):
    fields = line.split(",")
    if fields[0] == "trip_id":
        return
    try:
        speed = float(fields[4]) / (int(fields[5]) / 3600)
    except Exception as error:
        logger.debug("Skipping line %r: %s", line, error)
        return
    if 1 <= speed <= 130:
        yield fields[2], int(speed * 10)


def reduce_trip_speed(zone, speeds):
    count = total = square_total = 0
    for speed in speeds:
        count += 1
        total += speed
        square_total += speed**2
    deviation = math.sqrt(max(square_total / count - (total / count) ** 2, 0))
    yield zone, "%.1f +/- %.1f" % (total / count / 10, deviation / 10)


FUNCTIONS = {"mapper": map_trip_speed, "reducer": reduce_trip_speed}
