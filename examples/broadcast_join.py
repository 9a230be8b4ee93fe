"""Join with a small table: `python broadcast_join.py --customers FILE ORDERS... OUT`.

There is no shuffle, so the orders stay in input order. Each is joined with its customer's name and country.
"""

from mapfold import CsvOutputFormat, Dataset, argument_parser

COLUMNS = ["customer", "name", "country", "order", "date", "amount"]

parser = argument_parser(description=__doc__)
parser.add_argument("--customers", required=True, help="a CSV file of customers, which each worker loads")
args = parser.parse_args()


def join_orders(paths):
    customers = Dataset.read(args.customers, "csv").map(lambda row: (row["customer"], (row["name"], row["country"])))
    orders = Dataset.read(paths, "csv").map(lambda row: (row["customer"], (row["order"], row["date"], row["amount"])))
    return orders.join(customers, broadcast=True).map_values(lambda sides: sides[1] + sides[0])


Dataset.main(join_orders, args, format=CsvOutputFormat(COLUMNS))
