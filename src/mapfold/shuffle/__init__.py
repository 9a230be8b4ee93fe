"""From map output to reduce groups: combine, partition, sort, spill and merge. This package calls no user code."""
