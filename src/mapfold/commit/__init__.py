"""Output committers: publish the files of successful attempts atomically."""
