"""Resolve views and partitions to their tables, so that a job never overwrites its own input."""

import re
from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa

from mapfold.formats.sql.database import split_table_name

_CHILD_TABLES = sa.text(
    "SELECT lower(parent.relname), lower(child.relname) FROM pg_inherits"
    " JOIN pg_class parent ON parent.oid = inhparent JOIN pg_class child ON child.oid = inhrelid"
)


def find_identifiers(sql: str) -> list[str]:
    """Return every word and quoted name in `sql`, since each may be a table name."""
    quoted_names = (name for pattern in (r'"([^"]+)"', "`([^`]+)`", r"\[([^]]+)]") for name in re.findall(pattern, sql))
    return [*re.findall(r"[\w$]+", sql), *quoted_names]


def has_shared_rows(connection: sa.Connection, table: str, input_tables: Sequence[str]) -> bool:
    """Return whether `table` shares rows with any of `input_tables`, directly or through views and partitions.

    An unqualified name matches a table of that name in any schema.
    """
    inspector = sa.inspect(connection)
    schemas = inspector.get_schema_names()
    views = [(name, schema) for schema in schemas for name in inspector.get_view_names(schema)]
    existing_names = {name.lower() for schema in schemas for name in inspector.get_table_names(schema)}
    existing_names |= {name.lower() for name, _ in views}
    children_by_parent = defaultdict(list)
    if connection.dialect.name == "postgresql":
        for parent, child in connection.execute(_CHILD_TABLES):
            children_by_parent[parent].append(child)

    def resolve_dependencies(names: Sequence[str]) -> set[tuple[str, str | None]]:
        pending_tables = [split_table_name(name.lower()) for name in names]
        visited_tables = set(pending_tables)
        while pending_tables:
            name, _ = pending_tables.pop()
            view_sql = " ".join(inspector.get_view_definition(*view) for view in views if view[0].lower() == name)
            referenced_names = existing_names.intersection(
                [*find_identifiers(view_sql.lower()), *children_by_parent[name]]
            )
            new_tables = {(referenced_name, None) for referenced_name in referenced_names} - visited_tables
            visited_tables |= new_tables
            pending_tables += new_tables
        return visited_tables

    output_dependencies = resolve_dependencies([table])
    input_dependencies = resolve_dependencies(input_tables)
    return any(
        output_name == input_name and (not output_schema or input_schema in (output_schema, None))
        for output_name, output_schema in output_dependencies
        for input_name, input_schema in input_dependencies
    )
