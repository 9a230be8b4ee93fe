"""Hadoop's SequenceFile and MapFile formats, and its Writable serialization."""
