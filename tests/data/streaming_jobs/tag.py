#!/usr/bin/env python3
"""Mapper for a join: tag each line with the index of its table, derived from the input file name."""

import os
import sys

table_index = 0 if "users" in os.path.basename(os.environ["mapreduce_map_input_file"]) else 1  # noqa: SIM112
for line in sys.stdin:
    user, _, other_fields = line.partition("\t")
    print(user, table_index, other_fields, sep="\t", end="")
