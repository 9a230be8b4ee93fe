"""Build the statements that read a table or a query."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from mapfold.errors import ValidationError, truncated_repr
from mapfold.formats.sql.database import split_table_name
from mapfold.formats.sql.sessions import is_mysql
from mapfold.formats.sql.table_dependencies import find_identifiers
from mapfold.formats.sql.urls import MYSQL_BACKENDS

# The physical location of a table's row, which orders rows with equal keys.
_ROW_ID_COLUMNS = {"sqlite": ["_rowid_"], "postgresql": ["tableoid", "ctid"]}
_NUMERIC_OID = 1700
# MySQL's integer, DECIMAL and date types. ORDER BY and `<` disagree on ENUM, SET, BIT, FLOAT and long text.
_MYSQL_RANGE_TYPE_CODES = {1, 2, 3, 8, 9, 10, 12, 246}
_MYSQL_FLOAT_TYPE_CODE = 4
# A snapshot does not make two executions of SQL with one of these select the same rows.
_NONDETERMINISTIC_SQL = re.compile(
    r"\b(?:(?:random\w*|rand|\w*uuid\w*|now|age|nextval|\w+_timestamp|timeofday|row_number)\s*\("
    r"|(?:current_(?:date|time|timestamp)|localtime(?:stamp)?|limit|offset|fetch|tablesample|distinct\s+on)\b)"
    r"|'(?:now|today|yesterday|tomorrow)'",
    re.IGNORECASE,
)
_VIEW_DEFINITIONS = sa.text("SELECT definition FROM pg_views WHERE viewname = ANY(:names)")
_COMMENT = r"--[^\n]*|/\*.*?\*/"
_QUOTED = r"""\b[Ee]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|`[^`]*`|\$(\w*)\$.*?\$\2\$"""
# Quotes and comments match first, so that their semicolons are preserved.
_LAST_SEMICOLON = re.compile(rf"({_QUOTED}|{_COMMENT})|;(?=(?>[\s;]|{_COMMENT})*+\Z)", re.DOTALL)


type KeyBounds = tuple[Any, Any]  # The inclusive lower key and the exclusive upper key. None is unbounded.


@dataclass(frozen=True)
class SqlQueryBuilder:
    """Builds the statements that select `columns` from `table` or `query`, filtered by `where`, ordered by `key`.

    Columns are untyped, so values are the driver's own: SQLAlchemy's types would round what SQLite stores.
    `resolve_defaults` sets the remaining attributes.

    Attributes:
        tiebreakers: The columns that order rows with equal keys.
        casts_tiebreakers_to_text: Whether `tiebreakers` are cast to text, since not all PostgreSQL types are ordered.
        is_key_unique: Whether the first key column is the primary key.
        fractional_key_columns: The key's numeric columns in which some value has decimal places.
        float32_columns: Columns to select as DOUBLE, because MySQL sends only six digits of a FLOAT.
        is_splittable: Whether ranges of the first key column, read separately, return each row once.
    """

    table: str | None
    query: str | None
    columns: Sequence[str]
    where: str | None
    key: Sequence[str]
    tiebreakers: Sequence[str] = ()
    casts_tiebreakers_to_text: bool = False
    is_key_unique: bool = False
    fractional_key_columns: Sequence[str] = ()
    float32_columns: Sequence[str] = ()
    is_splittable: bool = False

    def resolve_defaults(self, connection: sa.Connection) -> SqlQueryBuilder:
        """Return a copy with the default columns, key and ordering, from the schema that `connection` reports."""
        dialect = connection.dialect.name
        primary_key, row_id_columns = self._inspect_table(connection)
        with connection.execute(self._build_select(sa.text("*")).where(sa.false())) as empty_result:
            source_columns = list(empty_result.keys())
            type_codes = dict(
                zip(source_columns, (column[1] for column in empty_result.cursor.description), strict=True)
            )
        columns = self.columns or source_columns
        key = self.key or primary_key
        for name in [*columns, *key]:  # SQLite would interpret an unknown quoted name as a string literal.
            if source_columns.count(name) != 1:
                count_description = "more than one column" if name in source_columns else "no column"
                raise ValidationError(f"there is {count_description} {name!r} in {truncated_repr(source_columns)}")

        unique_columns = primary_key or row_id_columns
        tiebreakers = unique_columns or (columns if self.table or key else [])
        resolved_builder = replace(
            self,
            columns=columns,
            key=key,
            tiebreakers=[name for name in tiebreakers if name not in key],
            casts_tiebreakers_to_text=dialect == "postgresql" and not unique_columns,
            is_key_unique=primary_key == key[:1],
        )
        is_splittable = bool(key) and not _NONDETERMINISTIC_SQL.search(self._read_source_sql(connection))
        if dialect == "postgresql":
            fractional_columns = [
                name for name in key if type_codes[name] == _NUMERIC_OID and self._has_fractions(connection, name)
            ]
            resolved_builder = replace(resolved_builder, fractional_key_columns=fractional_columns)
        elif is_mysql(connection):
            float32_columns = [
                name for name in resolved_builder.fetched_columns if type_codes[name] == _MYSQL_FLOAT_TYPE_CODE
            ]
            resolved_builder = replace(resolved_builder, float32_columns=float32_columns)
            if self.query and not key:
                resolved_builder = replace(resolved_builder, query=_preserve_mysql_order(self.query))
            is_splittable = is_splittable and type_codes[key[0]] in _MYSQL_RANGE_TYPE_CODES
        elif dialect == "sqlite":  # In a view or a query, one column can have several affinities.
            is_splittable = is_splittable and bool(row_id_columns)
        return replace(resolved_builder, is_splittable=is_splittable)

    def _inspect_table(self, connection: sa.Connection) -> tuple[list[str], list[str]]:
        """Return the primary key and row id columns, from `connection`.

        A view has no row ids, and a query has neither.
        """
        if not self.table:
            return [], []
        inspector = sa.inspect(connection)
        name, schema = split_table_name(self.table)
        if not inspector.has_table(name, schema):
            raise FileNotFoundError(f"there is no table {self.table!r}")
        primary_key = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        if name.lower() in map(str.lower, inspector.get_view_names(schema)):
            return primary_key, []
        return primary_key, _ROW_ID_COLUMNS.get(connection.dialect.name, [])

    def _has_fractions(self, connection: sa.Connection, column_name: str) -> bool:
        """Return whether any value in the PostgreSQL NUMERIC column `column_name` has decimal places."""
        max_scale = sa.func.max(sa.func.scale(_quote_column(column_name)))
        return bool(connection.scalar(self._build_select(max_scale)))

    def _read_source_sql(self, connection: sa.Connection) -> str:
        """Return the query and the condition, with the definitions of their PostgreSQL views from `connection`."""
        sql = f"{self.query or ''}\n{self.where or ''}"
        if connection.dialect.name != "postgresql":
            return sql
        pending_names = {*find_identifiers(sql), *find_identifiers(sql.lower()), split_table_name(self.table or "")[0]}
        visited_names: set[str] = set()
        while pending_names:
            definitions = "\n".join(connection.scalars(_VIEW_DEFINITIONS, {"names": list(pending_names)}))
            sql += f"\n{definitions}"
            visited_names |= pending_names
            pending_names = set(find_identifiers(definitions)) - visited_names
        return sql

    def select_all_rows(self, dialect: str) -> sa.Executable:
        """Return one statement in `dialect` for the rows of every range, those with a NULL key first."""
        if not self.key or dialect == "sqlite" or dialect in MYSQL_BACKENDS or self.is_key_unique:
            return self._select_ordered_rows()
        return self._select_ordered_rows(sa.case((self._split_column.is_(None), 0), else_=1))

    def _select_ordered_rows(self, *leading_order: sa.ColumnElement[Any]) -> sa.Select[Any]:
        tiebreakers = [
            sa.cast(_quote_column(name), sa.Text) if self.casts_tiebreakers_to_text else _quote_column(name)
            for name in self.tiebreakers
        ]
        double_one = sa.literal_column("1e0", sa.types.NullType())
        columns = [
            _quote_column(name) * double_one if name in self.float32_columns else _quote_column(name)
            for name in self.fetched_columns
        ]
        return self._build_select(*columns).order_by(*leading_order, *map(_quote_column, self.key), *tiebreakers)

    def build_count_query(self) -> sa.Executable:
        """Return a statement that counts all rows, and the rows whose key is not NULL."""
        return self._build_select(sa.func.count(), sa.func.count(self._split_column))

    def build_split_point_query(self, step: int, as_text: bool) -> sa.Executable:
        """Return a statement for the key of every `step`th row and the count of smaller keys, to balance ranges.

        With `as_text` the keys are text, which PostgreSQL parses back exactly. A Python value may be another type.
        """
        key = self._split_column
        row_number = sa.func.row_number().over(order_by=key)
        rank = (
            sa.null() if self.is_key_unique else sa.func.rank().over(order_by=key)
        )  # Ranking doubles the query's time.
        rows = (
            self._build_select(key.label("k"), rank.label("r"), row_number.label("n"))
            .where(key.is_not(None))
            .subquery()
        )
        smaller_key_count = (rows.c.n if self.is_key_unique else rows.c.r) - 1
        bound = sa.cast(rows.c.k, sa.Text) if as_text else rows.c.k
        return sa.select(bound, smaller_key_count).where((rows.c.n - 1) % step == 0).order_by(rows.c.n)

    def build_range_query(self, bounds: KeyBounds | None) -> sa.Executable:
        """Return a statement for the ordered rows whose key is within `bounds`, or is NULL if `bounds` is None."""
        statement = self._select_ordered_rows()
        key = self._split_column
        if bounds is None:
            return statement.where(key.is_(None))
        # With no type there is no cast, and the database parses a bound in the column's type.
        lower_bound, upper_bound = (sa.bindparam(None, bound, sa.types.NullType()) for bound in bounds)
        statement = statement.where(key.is_not(None) if lower_bound.value is None else key >= lower_bound)
        return statement if upper_bound.value is None else statement.where(key < upper_bound)

    @property
    def fetched_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *self.key]))

    @property
    def _split_column(self) -> sa.ColumnClause[Any]:
        return _quote_column(self.key[0])

    def _build_select(self, *columns: Any) -> sa.Select[Any]:
        if self.table:
            name, schema = split_table_name(self.table)
            source: sa.TableClause | sa.TextClause = sa.table(name, schema=schema)
        else:
            source = _wrap_user_sql(self.query or "", " source")
        statement = sa.select(*columns).select_from(source)
        return statement.where(_wrap_user_sql(self.where)) if self.where else statement


def _quote_column(name: str) -> sa.ColumnClause[Any]:
    return sa.column(sa.quoted_name(name, True))


def _preserve_mysql_order(query: str) -> str:
    """Add a LIMIT to an ordered `query`, without which MySQL ignores the ORDER BY of a derived table."""
    outer_sql = re.sub(rf"({_QUOTED}|{_COMMENT})", " ", query, flags=re.DOTALL)
    removed_count = 1
    while removed_count:
        outer_sql, removed_count = re.subn(r"\([^()]*\)", " ", outer_sql)
    if not re.search(r"\border\s+by\b(?!.*\b(?:limit|fetch|offset)\b)", outer_sql, re.IGNORECASE | re.DOTALL):
        return query
    return _LAST_SEMICOLON.sub(r"\1", query) + f"\nLIMIT {2**64 - 1}"


def _wrap_user_sql(sql: str, alias: str = "") -> sa.TextClause:
    """Return `sql` in parentheses, then `alias`. `sql` may end in a comment or semicolon, and has no parameters."""
    return sa.text("(" + _LAST_SEMICOLON.sub(r"\1", sql).replace(":", r"\:") + "\n)" + alias)
