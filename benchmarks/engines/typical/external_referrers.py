"""Count the requests from public addresses by referring site."""

import ipaddress
from urllib.parse import urlparse

from typical.common import sum_values


def is_private_address(text):
    return ipaddress.ip_address(text).is_private


def map_external_referrers(offset, line):
    parts = line.split('"')
    if len(parts) < 6 or parts[3] == "-":
        return
    if not is_private_address(line.split()[0]):
        yield urlparse(parts[3]).netloc.removeprefix("www."), 1


FUNCTIONS = {"mapper": map_external_referrers, "reducer": sum_values}
