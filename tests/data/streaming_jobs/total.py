#!/usr/bin/env python3
import sys
from itertools import groupby

for key, rows in groupby((line.rstrip("\n").rpartition("\t") for line in sys.stdin), lambda row: row[0]):
    print(f"{key}\t{sum(int(row[2]) for row in rows)}")
