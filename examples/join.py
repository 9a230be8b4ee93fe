"""Join two CSV tables of any size: `python join.py CUSTOMERS ORDERS... OUT`.

Each order is joined with its customer's name and country, in the order of the customers. Unmatched orders are omitted.
"""

from mapfold import CsvOutputFormat, Dataset

COLUMNS = ["customer", "name", "country", "order", "date", "amount"]


def join_orders(paths):
    if len(paths) < 2:
        raise ValueError("give the customers, then the orders, then the output directory")
    customers = Dataset.read(paths[0], "csv").map(lambda row: (row["customer"], (row["name"], row["country"])))
    orders = Dataset.read(paths[1:], "csv").map(
        lambda row: (row["customer"], (row["order"], row["date"], row["amount"]))
    )
    return customers.join(orders).map_values(lambda sides: sides[0] + sides[1])


Dataset.main(join_orders, format=CsvOutputFormat(COLUMNS))
