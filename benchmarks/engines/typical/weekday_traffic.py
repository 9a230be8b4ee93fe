"""Sum the response sizes of an access log by weekday, hour and method."""

import re
from datetime import datetime

from typical.common import sum_values

ACCESS_LOG_PATTERN = re.compile(r'^(\S+) \S+ \S+ \[([^\]]+)\] "([A-Z]+) (\S+)[^"]*" (\d{3}) (\d+|-)')


def map_weekday_traffic(offset, line):
    match = ACCESS_LOG_PATTERN.match(line)
    if match is None:
        return
    host, timestamp, method, path, status, size = match.groups()
    moment = datetime.strptime(timestamp.split()[0], "%d/%b/%Y:%H:%M:%S")
    yield f"{moment.weekday()}-{moment.hour:02d} {method}", 0 if size == "-" else int(size)


FUNCTIONS = {"mapper": map_weekday_traffic, "combiner": sum_values, "reducer": sum_values}
