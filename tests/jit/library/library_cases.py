"""Expressions that must compile to native code alone, with edge-case inputs. Each returns an iterable of results."""

import csv
import heapq
import json
import math
import random
import re
from collections import Counter, defaultdict
from datetime import datetime
from functools import reduce
from itertools import chain, combinations, islice, pairwise, permutations, product
from operator import add, itemgetter, methodcaller

RNG = random.Random(0)
FRAGMENTS = [
    "a",
    "b",
    "ab",
    "Z",
    "12",
    "-",
    ",",
    ",",
    " ",
    " ",
    "\t",
    "\x1f",
    "é",
    "Σ",
    "İß",
    "٣",
    "\u00a0",
    "👍",
    "x" * 30,
]
STRINGS = ["a b,c", "", *("".join(RNG.choices(FRAGMENTS, k=RNG.randint(1, 9))) for _ in range(150))]
INTEGERS = [7, 0, 1, -1, 2, -3, 63, 64, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [2.5, 0.0, -0.0, 0.1, -1.5, 2.675, 3.0, 1e16, 2.0**53, -1e300, 5e-324, math.inf]
INTEGER_PAIRS = list(product(INTEGERS, INTEGERS))
FLOAT_PAIRS = list(product(FLOATS, [*FLOATS, math.nan]))
POINT_PAIRS = [
    *(tuple(tuple(RNG.gauss() * 10.0**exponent for _ in range(3)) for _ in range(2)) for exponent in range(-320, 308)),
    *(((first, 1.0, 0.0), (second, 1.0, first)) for first, second in FLOAT_PAIRS),
]
STRIP_SIGN = methodcaller("strip", "-")
MIXED_PAIRS = list(product(INTEGERS, FLOATS))
NUMERALS = [" ".join(str(RNG.randint(-9, 20)) for _ in range(count)) for count in [5, 0, 1, 2, 3, 9, 17, 40, 300] * 3]
TIMESTAMPS = [
    "07/Oct/2026:10:05:59 +0100",
    "1/Feb/2024:0:0:0 -02:30",
    "29/Feb/2000:23:59:59 Z",
    "29/Feb/1900:00:00:00 Z",
    "31/Apr/2026:00:00:00 Z",
    "01/oct/2026:24:00:00 Z",
    "01/Dec/0999:00:00:61 Z",
    "01/Dec/2026:00:00:00 +2400",
    "",
]
DOCUMENTS = [
    '{"type": "view", "user": {"id": 7, "is_new": true}, "tags": ["a", "b"], "price": 1.5}',
    '{"type": "\\u00e9\\ud83d\\udc4d", "user": {"id": -0, "is_new": false}, "tags": [], "price": 2, "note": null}',
    '{"type": 1, "typ\\u0065": "last", "user": {"id": 1, "is_new": true}, "tags": ["é"], "price": -1E3, "note": "x"} ',
    '{"type": "view", "user": {"id": 99999999999999999999}, "tags": ["a"], "price": NaN}',
    '{"type": "view", "user": {"id": 7, "is_new": true}, "tags": ["a"], "price": 1, "unread": [1,]}',
    '{"type": "view"}',
    "",
]
CLOCK_TIMES = ["1/5/68 12:30 AM", "12/31/69 12:00 PM", "02/03/04 1:02 PM", "02/03/04 13:02 PM", "02/03/04 1:02 pm"]
CSV_LINES = ['a,"b,""c""",', "", *("".join(RNG.choices(['"', '"', ",", ",", "é", " ", "\r"], k=5)) for _ in range(200))]
PUNCTUATION_TABLE = str.maketrans({",": None, "a": "b"})
STOP_WORDS = {"a", "ab", "é", "x" * 30}
REGIONS = {"a": "north", "b": "süd", "": ""}
WEIGHTS = {7: 0.5, -1: 2.0}
WORD_PATTERN = re.compile(r"[\w']+")
FIELD_PATTERN = re.compile(r"(?P<name>[a-z]+)(-)?(\S*)")


def count_words(line):
    counts = {}
    for word in line.split():
        counts[word] = counts.get(word, 0) + 1
    return counts.items()


def group_by_remainder(line):
    groups = defaultdict(list)
    totals = defaultdict(float)
    first_indices = {}
    for index, number in enumerate(map(int, line.split())):
        groups[number % 3].append(number)
        totals[number % 3, number > 0] += number
        first_indices.setdefault(number / 2, index)
    yield from ((remainder, sum(numbers)) for remainder, numbers in groups.items())
    yield from totals.items()
    yield from first_indices.values()


def grow_dict_while_iterating(line):
    lengths = {word: len(word) for word in line.split()}
    entries = enumerate(lengths)
    lengths[line[:2]] = 0
    for index, word in entries:
        lengths[word[:1]] = index
        yield word


def mutate_list(line):
    numbers = [int(word) for word in line.split()]
    alias = numbers
    numbers.insert(-1, 5)
    alias += numbers[:2]
    numbers[-1] = alias.pop(0)
    numbers.extend(numbers)
    numbers.reverse()
    return numbers + [0] * 2 + numbers[::-1]


def maintain_heap(line):
    heap = []
    for index, word in enumerate(line.split()):
        if len(heap) < 6:
            heapq.heappush(heap, (int(word), word))
        elif index % 2:
            yield heapq.heappushpop(heap, (int(word), word))
        else:
            yield heapq.heapreplace(heap, (int(word), word))
    yield heapq.heappop(heap)
    yield from heap


def read_match(line):
    match = FIELD_PATTERN.search(line)
    if match:
        yield match.groups()
        yield match[0], match.group("name"), match.start(2), match.end()


def read_document(line):
    event = json.loads(line)
    yield event["type"], event["user"]["id"], event["user"]["is_new"], "a" in event["tags"], len(event["tags"])
    yield event["price"] * 2
    yield event.get("note", 0)
    for tags in [event["tags"]] * 2:
        yield from tags


def read_timestamp(line):
    moment = datetime.strptime(line, "%d/%b/%Y:%H:%M:%S %z")
    yield moment.year, moment.minute, moment.weekday(), moment.toordinal()
    yield str(moment.date()), moment.strftime("%Y-%m-%d %H")


# Each entry has its inputs, whether every input that raises no error must stay compiled, and its expressions.
CASES = {
    "integers": (
        INTEGER_PAIRS,
        False,
        lambda pair: [pair[0] + pair[1]],
        lambda pair: [pair[0] * pair[1] - pair[1]],
        lambda pair: [(pair[0] // pair[1], pair[0] % pair[1], divmod(pair[0], -7))],
        lambda pair: [pair[0] / pair[1]],
        lambda pair: [pair[0] ** (pair[1] % 70)],
        lambda pair: [(pair[0] << pair[1] % 70, pair[0] >> pair[1])],
        lambda pair: [(abs(pair[0]), -pair[1], ~pair[0] ^ pair[1], (pair[0] > 0) & (pair[1] > 0), max(pair))],
        lambda pair: [(len(range(pair[0], 9, pair[1])), *pair)],
        lambda pair: reversed(range(pair[0] % 9, -4, pair[1])),
    ),
    "floats": (
        FLOAT_PAIRS,
        False,
        lambda pair: [(pair[0] // pair[1], pair[0] % pair[1], pair[0] / pair[1])],
        lambda pair: [abs(pair[0]) ** pair[1]],
        lambda pair: [(int(pair[0]), round(pair[0]), math.floor(pair[0]), math.ceil(pair[1]))],
        lambda pair: [(math.sqrt(pair[0]), math.log(pair[1], 2), math.atan2(*pair), math.radians(pair[0]))],
        lambda pair: [(min(pair), max(pair), pair[0] != pair[1], bool(pair[1]), math.isinf(pair[0]))],
        lambda pair: [(pair < (2.5, 0.1), pair == (0.0, pair[1]), len({pair[0], pair[1]}))],
    ),
    "distances": (
        POINT_PAIRS,
        False,
        lambda pair: [math.dist(*pair), math.dist(pair[0][:1], (3,)), math.dist(list(pair[0]), tuple(iter(pair[1])))],
    ),
    "mixed_numbers": (
        MIXED_PAIRS,
        False,
        lambda pair: [(pair[0] < pair[1], pair[0] == pair[1], pair[0] - pair[1])],
        lambda pair: [sum((pair[0], pair[1], 0.1, pair[0])), max(pair)],
    ),
    "formatting": (
        MIXED_PAIRS,
        True,
        lambda pair: [f"{pair[0]} {pair[0]:05d}|{pair[0]:*^7}|{pair[1]}|{pair[1]:08.2f}|{pair[1]:<9.1%}|{pair[0] > 0}"],
        lambda pair: ["%5s|%-4d|%03d|%.1f|%f%%" % (pair[1], pair[0], pair[0], pair[1], pair[0])],  # noqa: UP031
        lambda pair: ["{1:.0f} {0!r:>4} {{}} {name:.2}".format(*pair, name="déjà"), str(pair[0]).zfill(4)],
    ),
    "strings": (
        STRINGS,
        True,
        lambda line: (word.strip(",-") for word in line.lower().split()),
        lambda line: line.split(",", 2) + line.rsplit("ab", 1) + line.split(maxsplit=1),
        lambda line: [line.split(",")[1], line.split()[0]],
        lambda line: [(len(line), line[-2], line[1:-1], line[::-1], line.upper(), line.rstrip(), ord(line[0]))],
        lambda line: [(line.find("b"), line.rfind(" "), line.count("a"), "ab" in line, line.index(","))],
        lambda line: [(*line.partition("b"), *line.rpartition("é"), line.replace("a", "éé"), line.removeprefix("a"))],
        lambda line: ((part.isdigit(), part.isalpha(), part.islower(), part.isspace()) for part in line.split(",")),
        lambda line: [line.translate(PUNCTUATION_TABLE), line.translate(str.maketrans("a", "b", ",-"))],
        lambda line: (line.find(pattern, start) for pattern in ("a", "") for start in range(-5, 9)),
        lambda line: [(line < "b", line >= "ab", line != "", line.startswith(("a", "é")), line.endswith("b"))],
        lambda line: [
            "-".join(character * 2 for character in line) + line.encode()[0:].decode() + "+".join((line, ""))
        ],
    ),
    "lists": (
        NUMERALS,
        True,
        mutate_list,
        maintain_heap,
        lambda line: sorted(map(int, line.split()), reverse=True),
        lambda line: sorted(line.split(), key=len, reverse=True),
        lambda line: sorted(((word[-1], float(word)) for word in line.split()), key=itemgetter(0)),
        lambda line: heapq.nlargest(3, line.split(), key=len) + heapq.nsmallest(2, line.split()),
        lambda line: [sum(float(word) / 7 for word in line.split()), min(line.split(), key=int, default=None)],
        lambda line: [(line.split().count("3"), "4" in line.split(), all(line.split()), reduce(add, line.split()))],
    ),
    "tuples": (
        NUMERALS,
        True,
        lambda line: [tuple(line.split()), len(tuple(line)), tuple(map(float, line.split()))[-1]],
        lambda line: [reduce(lambda left, word: tuple(map(add, left, (1, len(word)), strict=True)), line, (0, 0))],
        lambda line: map(STRIP_SIGN, line.split()),
        lambda line: zip(line.split(), line.split()[:3], strict=True),
    ),
    "iterators": (
        STRINGS[:40],
        True,
        lambda line: chain(pairwise(line), combinations(line.split(), 2), permutations(line[:3], 2)),
        lambda line: zip(line, line.split(), range(2)),  # noqa: B905
        lambda line: islice(filter(None, reversed(line.split(","))), 2),
        lambda line: [next(iter(line.split()), None)],
    ),
    "tables": (
        STRINGS + NUMERALS,
        True,
        count_words,
        grow_dict_while_iterating,
        lambda line: sorted(set(line.split())),
        lambda line: Counter(line).most_common(2) + Counter(line.split()).most_common(),
        lambda line: ((word in STOP_WORDS, REGIONS.get(word), WEIGHTS.get(len(word), 1)) for word in line.split(" ")),
    ),
    "groups": (NUMERALS, True, group_by_remainder),
    "regular_expressions": (
        STRINGS,
        True,
        read_match,
        lambda line: WORD_PATTERN.findall(line) + re.split(r"\s*,|\b", line) + [re.sub("[0-9]*", "N", line)],
        lambda line: re.split(r"\W+", line) + re.findall("[^aé]+", line),
        lambda line: re.findall(r"(a)|(z)", line, re.MULTILINE),
        lambda line: [bool(re.fullmatch(r"\w+ ?.*b", line)), re.match("a|b", line) is None],
    ),
    "json": (DOCUMENTS, False, read_document),
    "datetimes": (TIMESTAMPS, False, read_timestamp),
    "clock_times": (CLOCK_TIMES, False, lambda line: [datetime.strptime(line, "%m/%d/%y %I:%M %p").strftime("%Y %H")]),
    "csv": (CSV_LINES, False, lambda line: next(csv.reader([line])), lambda line: csv.reader([line], delimiter=",")),
}
