"""Hadoop Streaming: external programs as mapper, combiner and reducer."""
