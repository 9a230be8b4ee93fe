"""The globals of every random program. No program modifies them; `program_generator` defines the mutable state."""

# ruff: noqa: F401
import bisect
import csv
import hashlib
import heapq
import itertools
import json
import math
import operator
import re
import statistics
import string
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial, reduce
from operator import itemgetter
from urllib.parse import quote, urlparse

STOP_WORDS = {"a", "the", "é", ""}
COLORS = ["red", "green", "blüe", ""]
PRIMES = (2, 3, 5, 7, 11, 13)
LIMITS = [-5, 0, 10, 2**53]
RATES = {"a": 1.5, "the": -0.0, "é": 1e300, "": 0.1}
NAMES = {0: "zero", 1: "one", -1: "négatif", 2**63 - 1: "max"}
SETTINGS = {"a": 1, "the": 2.5, "b": None, "": "empty", "c": True}
GROUPS = {"a": [1, 2], "the": [], "": [3]}
LARGE_TABLE = {str(number): number for number in range(3000)}
WORD_PATTERN = re.compile(r"[\w']+")
FIELD_PATTERN = re.compile(r"(?P<word>[a-z]+)(?P<digits>\d+)?", re.IGNORECASE)
PUNCTUATION_TABLE = str.maketrans("a", "é", ",.")

Entry = namedtuple("Entry", "word number")


@dataclass
class Point:
    x: float
    y: int = 0

    @property
    def total(self):
        return self.x + self.y

    def scale_by(self, factor):
        return Point(self.x * factor, self.y)


def return_argument(argument):
    return argument


def parse_integer(text, default=0):
    try:
        return int(text)
    except ValueError:
        return default


def append_item(items, item):
    items.append(item)
    return len(items)


def repeat_items(items, repeat_count=2):
    for item in items:
        for _ in range(repeat_count):
            yield item


def compute_factorial(number):
    return 1 if number < 2 else number * compute_factorial(number - 1)
