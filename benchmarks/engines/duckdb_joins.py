"""The joins of mapfold_pipelines.py in DuckDB's SQL: duckdb_joins.py WORKLOAD CUSTOMERS ORDERS OUT."""

import sys
from pathlib import Path

import duckdb

JOINED_TABLES = """read_csv($orders, all_varchar=true) orders
                   join read_csv($customers, all_varchar=true) customers using (customer)"""
# The query, and the options of its output.
QUERIES = {
    "join": (
        f'select customer, name, country, "order", date, amount from {JOINED_TABLES} order by customer',
        "header true",
    ),
    "revenue-join": (
        f"select country, sum(round(amount::double * 100)::bigint) from {JOINED_TABLES} group by all order by all",
        "header false, delimiter '\t'",
    ),
}

if __name__ == "__main__":
    workload_name, customers_path, orders_path, output_path = sys.argv[1:]
    query, options = QUERIES[workload_name]
    Path(output_path).mkdir()
    paths = {"customers": customers_path, "orders": orders_path, "part": f"{output_path}/part-00000"}
    duckdb.execute(f"copy ({query}) to $part (format csv, {options})", paths)
