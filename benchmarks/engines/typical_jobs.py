"""Run a job of the package `typical`: typical_jobs.py {mapfold,pyspark} JOB [-D NAME=VALUE]... IN OUT.

Both engines run the same Python functions. PySpark uses `reduceByKey` where the job is a fold, and does not sort.
"""

import operator
import os
import sys
from importlib import import_module


def run_mapfold(arguments, **functions):
    from mapfold import Job

    Job(**functions).main(arguments)


def run_pyspark(arguments, mapper, combiner=None, reducer=None):
    from spark_jobs import create_spark_context, save_text

    def combine_values(*values):
        return next(combiner(None, values))[1]

    input_path, output_path = arguments
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.abspath(__file__))  # Spark's workers import the job's module.
    pairs = create_spark_context().textFile(input_path, 2).flatMap(lambda line: mapper(0, line))
    if reducer is not None:
        if reducer.__name__.startswith("sum_"):
            groups = pairs.reduceByKey(operator.add, 2).mapValues(lambda total: [total])
        elif combiner is not None:
            groups = pairs.reduceByKey(combine_values, 2).mapValues(lambda value: [value])
        else:
            groups = pairs.groupByKey(2)
        pairs = groups.flatMap(lambda group: reducer(*group))
    save_text(pairs, output_path)


if __name__ == "__main__":
    engine, job_name, *arguments = sys.argv[1:]
    run_job = {"mapfold": run_mapfold, "pyspark": run_pyspark}[engine]
    run_job(arguments, **import_module(f"typical.{job_name}").FUNCTIONS)
