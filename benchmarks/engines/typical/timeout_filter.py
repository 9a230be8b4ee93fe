"""Select the timeout errors of an application log, and sort them by time."""


def map_timeout_filter(offset, line):
    if " ERROR " in line and "timeout" in line.lower():
        yield line[:19], line[20:].replace(" ERROR ", " ")


FUNCTIONS = {"mapper": map_timeout_filter}
