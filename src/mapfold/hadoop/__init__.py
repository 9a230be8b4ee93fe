"""Hadoop's library of mappers, partitioners and comparators, implemented as ordinary user functions."""
