"""What compare.py can time: each workload's data, its baselines, and how its results are checked."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.verify_output import (
    compute_bytes_digest,
    compute_csv_digest,
    compute_line_digest,
    compute_parquet_digest,
    compute_ranks_digest,
)


@dataclass(frozen=True)
class WorkloadSpec:
    dataset: str | None
    """A dataset of generate_data.py, with an optional file suffix. With None, the input is a row count."""
    baselines: tuple[str, ...] = ("pyspark",)
    baseline_workload: str | None = None
    """The workload that the baselines run, when only the Mapfold implementation differs."""
    order_check: bool | Callable = True
    """Whether Mapfold's result must be totally ordered, or a function that parses its keys if they are not text."""
    compute_digest: Callable = compute_line_digest
    """Computes the value on which all engines' outputs must agree."""
    script: tuple[str, ...] = ()
    """The path in the repository and the first arguments of Mapfold's script, unless the script is mapfold_jobs.py."""
    lookup_dataset: str | None = None
    """The dataset of a small second input, which is named first."""


def describe_typical_job(name: str, dataset: str, order_check: bool | Callable = True) -> WorkloadSpec:
    """Return the workload of the module `name` in engines/typical, which reads `dataset` of typical_data.py."""
    script = "benchmarks/engines/typical_jobs.py", "mapfold", name
    return WorkloadSpec(f"typical_{dataset}", ("release", "pyspark"), name, order_check, script=script)


def describe_example(dataset: str | None, example: str, *arguments: str, **options: Any) -> WorkloadSpec:
    """Return the workload that runs the script `example` in examples/, with `arguments`, on `dataset`."""
    return WorkloadSpec(dataset, ("release", "pyspark"), script=(f"examples/{example}", *arguments), **options)


def describe_dataset_example(dataset: str, example: str, *arguments: str, **options: Any) -> WorkloadSpec:
    """Return the workload of `describe_example` for a script that uses `Dataset`, which the release lacks."""
    return WorkloadSpec(dataset, ("pyspark",), script=(f"examples/{example}", *arguments), **options)


def describe_pipeline(name: str, dataset: str, baselines: tuple[str, ...], **options: Any) -> WorkloadSpec:
    """Return the workload that runs the pipeline `name` of mapfold_pipelines.py on `dataset`, beside `baselines`."""
    return WorkloadSpec(dataset, baselines, name, script=("benchmarks/engines/mapfold_pipelines.py", name), **options)


JVM_BASELINES = "hadoop", "pyspark"
JOIN_BASELINES = "pyspark", "duckdb"
JOIN_OPTIONS = {"lookup_dataset": "customers.csv", "order_check": False, "compute_digest": compute_csv_digest}
STANDARD_WORKLOADS = {
    "wordcount": WorkloadSpec("text", JVM_BASELINES),
    "sort": WorkloadSpec("records", JVM_BASELINES),
    "sessions": WorkloadSpec("events", JVM_BASELINES),
    "wordcount-classes": WorkloadSpec("text", baseline_workload="wordcount"),
    "sort-classes": WorkloadSpec("records", baseline_workload="sort"),
    "sessions-classes": WorkloadSpec("events", baseline_workload="sessions"),
    "sessions-batch": WorkloadSpec(
        "events",
        ("duckdb", "polars"),
        baseline_workload="sessions",
        script=("benchmarks/engines/mapfold_batch_sessions.py",),
    ),
    "tuple-keys": WorkloadSpec("events", order_check=json.loads),
    "float-keys": WorkloadSpec("readings", order_check=float),
    "long-prefixes": WorkloadSpec("urls"),
    "distinct-keys": WorkloadSpec("records"),
    "hot-key": WorkloadSpec("events"),
    "non-ascii": WorkloadSpec("scripts"),
    "dict-values": WorkloadSpec("events"),
    "dataclass-values": WorkloadSpec("events"),
    "large-records": WorkloadSpec("large"),
    "many-reducers": WorkloadSpec("events", order_check=False),
    "gzip": WorkloadSpec("events.txt.gz"),
}
COOKBOOK_WORKLOADS = {
    "inverted-index": describe_example("documents", "inverted_index.py"),
    "join": describe_dataset_example("orders.csv", "join.py", **JOIN_OPTIONS),
    "reduce-side-join": describe_example("orders.csv", "reduce_side_join.py", **JOIN_OPTIONS),
    "broadcast-join": describe_dataset_example("orders.csv", "broadcast_join.py", "--customers", **JOIN_OPTIONS),
    "secondary-sort": describe_example("events", "sessions.py", order_check=False),
    "top-n": describe_example("posts.jsonl.gz", "top_n.py", order_check=False),
    "csv-to-parquet": describe_example(
        "orders.csv", "csv_to_parquet.py", order_check=False, compute_digest=compute_parquet_digest
    ),
    "pagerank": describe_dataset_example("links", "pagerank.py", compute_digest=compute_ranks_digest),
    "near-duplicates": describe_dataset_example("json_documents.jsonl", "near_duplicates.py", order_check=False),
    "teragen": describe_example(None, "teragen.py", order_check=False, compute_digest=compute_bytes_digest),
    "terasort": describe_example("records", "terasort.py"),
    "teravalidate": describe_example("ascending", "teravalidate.py"),
}
TYPICAL_WORKLOADS = {
    "typical-word-frequency": describe_typical_job("word_frequency", "text"),
    "typical-temperature-range": describe_typical_job("temperature_range", "weather"),
    "typical-movie-rating": describe_typical_job("movie_rating", "ratings", order_check=int),
    "typical-timeout-filter": describe_typical_job("timeout_filter", "application_log"),
    "typical-bigram-count": describe_typical_job("bigram_count", "text"),
    "typical-trip-speed": describe_typical_job("trip_speed", "trips"),
    "typical-weekday-traffic": describe_typical_job("weekday_traffic", "access_log"),
    "typical-active-users": describe_typical_job("active_users", "events", order_check=False),
    "typical-inverted-index": describe_typical_job("inverted_index", "documents"),
    "typical-product-pairs": describe_typical_job("product_pairs", "baskets"),
    "typical-message-templates": describe_typical_job("message_templates", "application_log"),
    "typical-external-referrers": describe_typical_job("external_referrers", "access_log"),
}
PIPELINE_WORKLOADS = {
    "pipeline-shuffle-join": describe_pipeline("join", "orders.csv", JOIN_BASELINES, **JOIN_OPTIONS),
    "pipeline-skewed-join": describe_pipeline("join", "skewed_orders.csv", JOIN_BASELINES, **JOIN_OPTIONS),
    "pipeline-broadcast-join": describe_pipeline(
        "revenue-join", "orders.csv", JOIN_BASELINES, lookup_dataset="customers.csv"
    ),
    "pipeline-pagerank": describe_pipeline(
        "pagerank-rounds", "links", ("pyspark",), compute_digest=compute_ranks_digest
    ),
    "pipeline-wordcount": describe_pipeline("wordcount", "text", ("job", "pyspark")),
    "pipeline-sessions": describe_pipeline("sessions", "events", ("job", "pyspark")),
}
WORKLOADS = STANDARD_WORKLOADS | COOKBOOK_WORKLOADS | TYPICAL_WORKLOADS | PIPELINE_WORKLOADS
SUITES = {
    "all": WORKLOADS,
    "standard": STANDARD_WORKLOADS,
    "cookbook": COOKBOOK_WORKLOADS,
    "typical": TYPICAL_WORKLOADS,
    "pipelines": PIPELINE_WORKLOADS,
}
