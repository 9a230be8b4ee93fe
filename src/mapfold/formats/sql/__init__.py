"""Input and output formats for SQL tables and queries, built on SQLAlchemy."""

from importlib.util import find_spec

from mapfold.errors import MissingExtraError

if not find_spec("sqlalchemy"):
    raise MissingExtraError("databases need an extra: pip install 'mapfold[sql]'")
