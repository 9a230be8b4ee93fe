"""A map-side join with the table at the path `sys.argv[1]`."""

import sys

with open(sys.argv[1]) as table:
    names = dict(line.rstrip("\n").split("\t") for line in table)
for line in sys.stdin:
    user, _, _, amount = line.split()
    print(names.get(user, "nobody"), amount, sep="\t")
