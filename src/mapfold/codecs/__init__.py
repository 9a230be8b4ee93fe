"""Compression codecs, in the formats that Hadoop reads and writes."""
