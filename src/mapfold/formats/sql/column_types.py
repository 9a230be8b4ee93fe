"""Describe what each column of a table can store, in terms that are the same for every database."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

import sqlalchemy as sa

from mapfold.formats.sql.database import split_table_name
from mapfold.formats.sql.sessions import is_mysql


class TypeFamily(Enum):
    """A group of SQL types whose values need the same checks."""

    INTEGER = auto()
    YEAR = auto()
    DECIMAL = auto()
    FLOAT32 = auto()
    FLOAT64 = auto()
    SQLITE_NUMERIC = auto()
    DATE = auto()
    TIMESTAMP = auto()
    ZONED_TIMESTAMP = auto()
    TIME = auto()
    INTERVAL = auto()
    TEXT = auto()
    BINARY = auto()
    ENUM = auto()
    SET = auto()
    JSON = auto()
    ARRAY = auto()
    COMPOSITE = auto()
    OTHER = auto()


@dataclass(frozen=True)
class ColumnType:
    """A column's type, with domains resolved.

    Attributes:
        declaration: The type in the database's syntax, for messages.
        family: The group of types whose checks apply.
        scale: The digits stored after the decimal point, of a number or of seconds. None if unlimited.
        length: The maximum character count of text, or the exact byte count of a fixed-length binary column.
        max_bytes: The maximum byte count of text, where the server would truncate to that.
        strips_spaces: Whether trailing spaces are removed from text.
        unit_s: The resolution of an interval that has no seconds field.
        members: The values of an ENUM or a SET.
        field_types: The element type of an array or range, or the field types of a composite.
    """

    declaration: str
    family: TypeFamily
    scale: int | None = None
    length: int | None = None
    max_bytes: int | None = None
    strips_spaces: bool = False
    unit_s: int | None = None
    members: tuple[str, ...] = ()
    field_types: tuple[ColumnType, ...] = ()


def _index_families(type_names: dict[TypeFamily, str]) -> dict[str, TypeFamily]:
    return {name: family for family, names in type_names.items() for name in names.split()}


_POSTGRESQL_FAMILIES = _index_families(
    {
        TypeFamily.INTEGER: "int2 int4 int8",
        TypeFamily.DECIMAL: "numeric money",
        TypeFamily.FLOAT32: "float4",
        TypeFamily.FLOAT64: "float8",
        TypeFamily.DATE: "date",
        TypeFamily.TIMESTAMP: "timestamp",
        TypeFamily.ZONED_TIMESTAMP: "timestamptz",
        TypeFamily.TIME: "time timetz",
        TypeFamily.INTERVAL: "interval",
        TypeFamily.TEXT: "text varchar bpchar name char citext",
        TypeFamily.BINARY: "bytea",
        TypeFamily.JSON: "json jsonb",
    }
)
_MYSQL_FAMILIES = _index_families(
    {
        TypeFamily.INTEGER: "tinyint smallint mediumint int bigint",
        TypeFamily.YEAR: "year",
        TypeFamily.DECIMAL: "decimal",
        TypeFamily.FLOAT32: "float",
        TypeFamily.FLOAT64: "double",
        TypeFamily.DATE: "date",
        TypeFamily.TIMESTAMP: "datetime timestamp",
        TypeFamily.INTERVAL: "time",
        TypeFamily.TEXT: "char varchar tinytext text mediumtext longtext json",
        TypeFamily.BINARY: "binary varbinary tinyblob blob mediumblob longblob bit",
        TypeFamily.ENUM: "enum",
        TypeFamily.SET: "set",
    }
)
_MYSQL_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1}
# The bit of each field in an interval's type modifier, finest first, and its length in seconds.
_INTERVAL_FIELD_SECONDS = {12: None, 11: 60, 10: 3600, 3: 86_400}
_UNREACHABLE_UNIT_S = 2**63  # An interval of years and months can store no timedelta but zero.
_VARLENA_HEADER_BYTES = 4

_POSTGRESQL_COLUMNS = sa.text(
    "SELECT attname, atttypid, atttypmod FROM pg_attribute"
    " WHERE attrelid = CAST(:relation AS regclass) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
)
_POSTGRESQL_TYPE = sa.text(
    "SELECT format_type(oid, :modifier) AS declaration, typname, typtype, typcategory, typbasetype, typtypmod, typelem,"
    " CAST(CAST(typrelid AS regclass) AS text) AS relation,"
    " (SELECT rngsubtype FROM pg_range WHERE rngtypid = pg_type.oid) AS subtype FROM pg_type WHERE oid = :type_id"
)
_MYSQL_COLUMNS = sa.text(
    "SELECT column_name, data_type, column_type, coalesce(numeric_scale, datetime_precision), character_maximum_length"
    " FROM information_schema.columns WHERE table_schema = coalesce(:schema, database()) AND table_name = :name"
    " ORDER BY ordinal_position"
)


def read_column_types(connection: sa.Connection, table: str) -> dict[str, ColumnType]:
    """Return the type of each column of `table`, by name."""
    name, schema = split_table_name(table)
    if connection.dialect.name == "postgresql":
        relation = connection.dialect.identifier_preparer.format_table(sa.table(name, schema=schema))
        return _read_postgresql_columns(connection, relation.replace("%%", "%"))
    if is_mysql(connection):
        rows = connection.execute(_MYSQL_COLUMNS, {"schema": schema, "name": name})
        return {column_name: _describe_mysql_type(*properties) for column_name, *properties in rows}
    if connection.dialect.name == "sqlite":
        statement = sa.text("SELECT name, type FROM pragma_table_xinfo(:name, :schema)")
        rows = connection.execute(statement, {"name": name, "schema": schema or "main"})
        return {column_name: _describe_sqlite_type(declaration) for column_name, declaration in rows}
    columns = sa.inspect(connection).get_columns(name, schema)
    return {column["name"]: _describe_reflected_type(column["type"]) for column in columns}


def _read_postgresql_columns(connection: sa.Connection, relation: str) -> dict[str, ColumnType]:
    rows = connection.execute(_POSTGRESQL_COLUMNS, {"relation": relation}).all()
    return {name: _read_postgresql_type(connection, type_id, modifier) for name, type_id, modifier in rows}


def _read_postgresql_type(connection: sa.Connection, type_id: int, modifier: int) -> ColumnType:
    row = connection.execute(_POSTGRESQL_TYPE, {"type_id": type_id, "modifier": modifier}).one()
    if row.typtype == "d":
        base_type = _read_postgresql_type(connection, row.typbasetype, row.typtypmod)
        return replace(base_type, declaration=f"{row.declaration}, a domain over {base_type.declaration}")
    if row.typcategory == "A":
        element_type = _read_postgresql_type(connection, row.typelem, modifier)
        return ColumnType(row.declaration, TypeFamily.ARRAY, field_types=(element_type,))
    if row.typtype == "c":
        field_types = _read_postgresql_columns(connection, row.relation).values()
        return ColumnType(row.declaration, TypeFamily.COMPOSITE, field_types=tuple(field_types))
    if row.subtype:  # A range's text has the form of a composite of its two bounds.
        bound_type = _read_postgresql_type(connection, row.subtype, -1)
        return ColumnType(row.declaration, TypeFamily.COMPOSITE, field_types=(bound_type, bound_type))
    column_type = ColumnType(row.declaration, _POSTGRESQL_FAMILIES.get(row.typname, TypeFamily.OTHER))
    match row.typname:
        case "money":
            return replace(column_type, scale=connection.scalar(sa.text("SELECT scale(0::money::numeric)")))
        case "name":
            return replace(column_type, max_bytes=connection.dialect.max_identifier_length)
        case "char":
            return replace(column_type, max_bytes=1)
        case "numeric" if modifier >= 0:  # The scale is the low 11 bits, signed.
            return replace(column_type, scale=(((modifier - _VARLENA_HEADER_BYTES) & 0x7FF) ^ 0x400) - 0x400)
        case "varchar" | "bpchar" if modifier >= 0:
            return replace(column_type, length=modifier - _VARLENA_HEADER_BYTES)
        case "timestamp" | "timestamptz" | "time" | "timetz":
            return replace(column_type, scale=6 if modifier < 0 else modifier)
        case "interval":  # The high 16 bits select the fields, and the low 16 are the scale.
            units = (unit_s for bit, unit_s in _INTERVAL_FIELD_SECONDS.items() if modifier >> (16 + bit) & 1)
            return replace(column_type, scale=min(modifier & 0xFFFF, 6), unit_s=next(units, _UNREACHABLE_UNIT_S))
    return column_type


def _describe_mysql_type(type_name: str, declaration: str, scale: int | None, length: int | None) -> ColumnType:
    family = _MYSQL_FAMILIES.get(type_name, TypeFamily.OTHER)
    quoted_members = re.findall(r"'((?:[^']|'')*)'", declaration)
    return ColumnType(
        declaration,
        family,
        scale=scale,
        length=length if type_name in ("char", "varchar", "binary") else None,
        max_bytes=_MYSQL_TEXT_BYTES.get(type_name),
        strips_spaces=type_name == "char",
        members=tuple(member.replace("''", "'").replace("\\\\", "\\") for member in quoted_members),
    )


def _describe_sqlite_type(declaration: str) -> ColumnType:
    """Return the type for `declaration`, by SQLite's ordered rules for a column's affinity."""
    for pattern, family in (
        ("INT", TypeFamily.INTEGER),
        ("CHAR|CLOB|TEXT", TypeFamily.TEXT),
        ("BLOB|^$", TypeFamily.OTHER),
        ("REAL|FLOA|DOUB", TypeFamily.FLOAT64),
    ):
        if re.search(pattern, declaration, re.IGNORECASE):
            return ColumnType(declaration, family)
    return ColumnType(declaration, TypeFamily.SQLITE_NUMERIC)


def _describe_reflected_type(sql_type: sa.types.TypeEngine[object]) -> ColumnType:
    declaration = type(sql_type).__name__
    match sql_type:
        case sa.Integer():
            return ColumnType(declaration, TypeFamily.INTEGER)
        case sa.Float():
            return ColumnType(declaration, TypeFamily.FLOAT32 if isinstance(sql_type, sa.REAL) else TypeFamily.FLOAT64)
        case sa.Numeric():
            return ColumnType(declaration, TypeFamily.DECIMAL, scale=sql_type.scale)
        case sa.Date():
            return ColumnType(declaration, TypeFamily.DATE)
        case sa.DateTime():
            return ColumnType(declaration, TypeFamily.ZONED_TIMESTAMP if sql_type.timezone else TypeFamily.TIMESTAMP)
    return ColumnType(declaration, TypeFamily.OTHER)
