"""Join two CSV tables with one job: `python reduce_side_join.py CUSTOMERS ORDERS... OUT`.

This is join.py without `Dataset`: a mapper for each table tags its rows, and the reducer pairs them.
"""

from mapfold import CsvOutputFormat, Input, Job

COLUMNS = ["customer", "name", "country", "order", "date", "amount"]


def tag_customer(offset, row):
    yield row["customer"], ("customer", row["name"], row["country"])


def tag_order(offset, row):
    yield row["customer"], ("order", row["order"], row["date"], row["amount"])


def join_rows(key, rows):
    # Values arrive in input order, so all customer rows precede the first order row.
    customers = []
    for table, *fields in rows:
        if table == "customer":
            customers.append(fields)
        else:
            for details in customers:
                yield key, (*details, *fields)


def build_inputs(paths, conf):
    if len(paths) < 2:
        raise ValueError("give the customers, then the orders, then the output directory")
    return [Input(paths[0], mapper=tag_customer), Input(paths[1:], mapper=tag_order)]


Job(reducer=join_rows, input_format="csv", output_format=CsvOutputFormat(COLUMNS)).main(inputs=build_inputs)
