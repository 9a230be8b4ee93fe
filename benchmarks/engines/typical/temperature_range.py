"""Find the lowest and highest temperature of each weather station and year."""


def map_temperature_range(offset, line):
    fields = line.split(",")
    if fields[2] in ["TMAX", "TMIN"] and fields[3] != "-9999":
        yield fields[0] + "/" + fields[1][:4], float(fields[3]) / 10


def reduce_temperature_range(station_year, temperatures):
    temperatures = list(temperatures)
    yield station_year, f"{min(temperatures):.1f} to {max(temperatures):.1f}"


FUNCTIONS = {"mapper": map_temperature_range, "reducer": reduce_temperature_range}
