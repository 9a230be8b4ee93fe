"""Convert CSV orders to Parquet, in directories such as year=2026/month=3: `python csv_to_parquet.py IN... OUT`.

The shuffle groups rows by month, so each directory has a few large files instead of one per map task.
"""

from datetime import date

from mapfold import ByKeyOutputFormat, CsvInputFormat, Job, ParquetOutputFormat

COLUMNS = {"order": int, "customer": str, "date": date, "amount": float}


def key_by_month(offset, row):
    yield (row["date"].year, row["date"].month), row


Job(
    mapper=key_by_month,
    input_format=CsvInputFormat(types=COLUMNS),
    output_format=ByKeyOutputFormat(ParquetOutputFormat(COLUMNS), ["year", "month"]),
).main()
