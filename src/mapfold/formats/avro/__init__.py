"""Input and output formats for Avro container files, built on fastavro."""

from importlib.util import find_spec

from mapfold.errors import MissingExtraError

if not (find_spec("fastavro") and find_spec("cramjam")):
    raise MissingExtraError("Avro needs an extra: pip install 'mapfold[avro]'")
