"""The value of the dataclass workload. PySpark cannot shuffle a class that the main script defines."""

from dataclasses import dataclass


@dataclass
class PageView:
    time: int
    page: str
    size: int
