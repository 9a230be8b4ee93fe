"""Compare seeded random pipelines with the same computation on lists.

    python tests/support/random_pipelines.py --seeds 0:500 [--inline] [--directory DIRECTORY] [-D NAME=VALUE]...

Each pipeline is a graph with branches, several outputs, and random workers, split sizes and memory budgets.
"""

import argparse
import operator
import sys
import tempfile
import traceback
import zlib
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

from mapfold import Dataset, Job, reducers, warm_workers, write_all

JOIN_TYPES = "inner", "left", "right", "full", "semi", "anti"
MAX_ELEMENT_COUNT = 3000
ASSORTED_VALUES = (
    None,
    (1, 2),
    ("a", None),
    2**70,
    1.5,
    True,
    "é",
    b"\0",
    [1, [2]],
    {"a": 1},
    (),
    (1, 2, 3),
    ((1, 2), 3),
)


class Variable(NamedTuple):
    """A dataset and its expected elements. `kind` is "numbers", "pairs" of numbers, "keyed" or "any"."""

    dataset: Dataset
    elements: list
    kind: str


def compute_checksum(value):
    return zlib.crc32(repr(value).encode()) % 1000


def compute_priority(seed, index):
    """Return output `index` of the SplitMix64 generator whose state is the hash of `seed`."""

    def mix_bits(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    return mix_bits((mix_bits(seed) + (index + 1) * 0x9E3779B97F4A7C15) % 2**64) >> 1


def group_pairs(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: groups[key] for key in sort_keys(groups)}


def sort_keys(keys):
    return sorted(keys, key=lambda key: (key is not None, key))


def cogroup_pairs(left_pairs, right_pairs):
    left_groups = group_pairs(left_pairs)
    right_groups = group_pairs(right_pairs)
    keys = sort_keys(left_groups | right_groups)
    return [(key, (left_groups.get(key, []), right_groups.get(key, []))) for key in keys]


def join_pairs(left_pairs, right_pairs, how):
    pairs = []
    for key, (left_values, right_values) in cogroup_pairs(left_pairs, right_pairs):
        if how in ("semi", "anti"):
            pairs += [(key, value) for value in left_values if bool(right_values) == (how == "semi")]
            continue
        padded_left_values = left_values or [None] * (how in ("right", "full"))
        padded_right_values = right_values or [None] * (how in ("left", "full"))
        pairs += [(key, (left, right)) for left in padded_left_values for right in padded_right_values]
    return pairs


class PipelineGenerator:
    """Builds the pipeline of `seed`, with its input files in `directory` and the settings `conf`."""

    def __init__(self, seed, directory, conf):
        self.rng = Random(seed)
        self.directory = directory
        self.conf = self.choose_settings() | conf
        self.variables = []
        self.calls = []

    def choose_settings(self):
        return {
            "mapfold.quiet": True,
            "mapfold.workers": self.rng.choice([1, 2]),
            "mapfold.jit": self.rng.choice(["off"] * 5 + ["on"]),
            "mapreduce.input.fileinputformat.split.maxsize": self.rng.choice([700, 3000, 10**6]),
            "mapfold.memory": self.rng.choice(["16k", "256k", "64m"]),
            "mapfold.join.broadcast.bytes": self.rng.choice([0, 2000, 10**7]),
        }

    def build_outputs(self):
        """Return the variables to compare: the last one, and possibly others."""
        self.variables += [self.create_source(), self.create_source()]
        methods = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("apply_")]
        for _ in range(self.rng.randint(2, 8)):
            method = self.rng.choice([*methods, self.apply_join, self.apply_join_and_reduce])
            operand = self.variables[-1] if self.rng.random() < 0.7 else self.rng.choice(self.variables)
            self.calls.append(method.__name__)
            self.variables.append(method(operand))
            if len(self.variables[-1].elements) > MAX_ELEMENT_COUNT:
                self.variables.append(self.apply_limit(self.variables.pop()))
        return [self.variables[-1], *self.rng.sample(self.variables, self.rng.choice([0, 0, 1, 2]))]

    def create_source(self):
        count = self.rng.choice([0, 1, 20, 20, 150, 150, 600])
        numbers = [int(1000 * self.rng.random() ** self.rng.choice([1, 8])) for _ in range(count)]
        if self.rng.random() < 0.2:
            elements = [self.rng.choice(ASSORTED_VALUES) for _ in numbers]
            return Variable(Dataset.from_items(elements, conf=self.conf), elements, "any")
        if self.rng.random() < 0.3:
            return Variable(Dataset.from_items(iter(numbers), conf=self.conf), numbers, "numbers")
        path = self.directory / f"input-{self.rng.getrandbits(32)}.txt"
        path.write_text("".join(f"{number}\n" for number in numbers))
        return Variable(Dataset.read(path.as_uri(), conf=self.conf).map(int), numbers, "numbers")

    def map_elements(self, operand, function, kind):
        return Variable(operand.dataset.map(function), list(map(function, operand.elements)), kind)

    def map_values(self, operand, function, kind):
        pairs = [(key, function(value)) for key, value in operand.elements]
        return Variable(operand.dataset.map_values(function), pairs, kind)

    def to_numbers(self, operand):
        return operand if operand.kind == "numbers" else self.map_elements(operand, compute_checksum, "numbers")

    def to_keyed(self, operand):
        return operand if operand.kind in ("pairs", "keyed") else self.apply_key_by(operand)

    def to_pairs(self, operand):
        operand = self.to_keyed(operand)
        return operand if operand.kind == "pairs" else self.map_values(operand, compute_checksum, "pairs")

    def choose_other_side(self, operand):
        """Return a keyed variable whose join with `operand` is small."""
        other = self.to_keyed(self.rng.choice(self.variables) if self.rng.random() < 0.7 else self.create_source())
        groups = cogroup_pairs(operand.elements, other.elements)
        if sum(len(left) * len(right) for _, (left, right) in groups) > MAX_ELEMENT_COUNT:
            return self.apply_aggregate(other)
        return other

    def apply_map(self, operand):
        if self.rng.random() < 0.5:
            return self.map_elements(self.to_numbers(operand), lambda number: (number % 31, number // 3), "pairs")
        return self.map_elements(
            self.to_numbers(operand), lambda number: ASSORTED_VALUES[number % len(ASSORTED_VALUES)], "any"
        )

    def apply_flat_map(self, operand):
        def expand_number(number):
            for offset in range(number % 3):
                yield number + offset

        operand = self.to_numbers(operand)
        numbers = [result for number in operand.elements for result in expand_number(number)]
        return Variable(operand.dataset.flat_map(expand_number), numbers, "numbers")

    def apply_filter(self, operand):
        predicate = {"numbers": lambda number: number % 3, "pairs": lambda pair: pair[1] % 4 != 1}.get(
            operand.kind, lambda element: compute_checksum(element) > 200
        )
        return Variable(operand.dataset.filter(predicate), list(filter(predicate, operand.elements)), operand.kind)

    def apply_key_by(self, operand):
        modulus = self.rng.choice([2, 40, 1000])
        is_numeric = operand.kind == "numbers"
        get_key = (
            (lambda number: number % modulus)
            if is_numeric
            else (lambda element: compute_checksum(element) % modulus or None)
        )
        pairs = [(get_key(element), element) for element in operand.elements]
        return Variable(operand.dataset.key_by(get_key), pairs, "pairs" if is_numeric else "keyed")

    def apply_map_values(self, operand):
        return self.map_values(self.to_pairs(operand), lambda number: number * 7 % 101, "pairs")

    def apply_projection(self, operand):
        operand = self.to_keyed(operand)
        if self.rng.random() < 0.5:
            return Variable(operand.dataset.keys(), [key for key, _ in operand.elements], "any")
        return Variable(operand.dataset.values(), [value for _, value in operand.elements], "any")

    def apply_reduce(self, operand):
        operand = self.to_pairs(operand)
        if self.rng.random() < 0.5:
            pairs = [(key, sum(values)) for key, values in group_pairs(operand.elements).items()]
            return Variable(operand.dataset.reduce_by_key(lambda left, right: left + right), pairs, "pairs")
        operand = self.map_values(operand, str, "keyed")  # Concatenation exposes the order of the values.
        pairs = [(key, "".join(values)) for key, values in group_pairs(operand.elements).items()]
        return Variable(operand.dataset.reduce_by_key(operator.add), pairs, "keyed")

    def apply_aggregate(self, operand):
        operand = self.to_pairs(operand)
        aggregator, function = self.rng.choice([(reducers.sum, sum), (reducers.count, len), (reducers.max, max)])
        pairs = [(key, function(values)) for key, values in group_pairs(operand.elements).items()]
        return Variable(operand.dataset.aggregate_by_key(aggregator), pairs, "pairs")

    def apply_group(self, operand):
        sort_values = self.rng.choice([None, None, True, lambda number: number % 5])
        operand = self.to_pairs(operand) if sort_values else self.to_keyed(operand)
        groups = group_pairs(operand.elements)
        if sort_values:
            for values in groups.values():
                values.sort(key=sort_values if callable(sort_values) else None)
        dataset = operand.dataset.group_by_key(sort_values)
        if self.rng.random() < 0.3:
            dataset = dataset.persist()
        return Variable(dataset.map_values(list), list(groups.items()), "keyed")

    def apply_cogroup(self, operand):
        operand = self.to_keyed(operand)
        other = self.choose_other_side(operand)
        dataset = operand.dataset.cogroup(other.dataset).map_values(lambda sides: (list(sides[0]), list(sides[1])))
        return Variable(dataset, cogroup_pairs(operand.elements, other.elements), "keyed")

    def apply_join(self, operand):
        operand = self.to_keyed(operand)
        left, right = self.rng.sample([operand, self.choose_other_side(operand)], 2)
        how = self.rng.choice(JOIN_TYPES)
        self.calls.append(how)
        pairs = join_pairs(left.elements, right.elements, how)
        return Variable(left.dataset.join(right.dataset, how), pairs, "keyed")

    def apply_broadcast_join(self, operand):
        operand = self.to_keyed(operand)
        other = self.choose_other_side(operand)
        how = self.rng.choice(["inner", "left", "semi", "anti"])
        groups = group_pairs(other.elements)
        pairs = [
            result
            for key, value in operand.elements
            for result in join_pairs([(key, value)], [(key, match) for match in groups.get(key, [])], how)
        ]
        return Variable(operand.dataset.join(other.dataset, how, broadcast=True), pairs, "keyed")

    def apply_join_and_reduce(self, operand):
        joined = self.apply_join(operand)
        if self.rng.random() < 0.7:
            joined = self.apply_key_by(joined)
        return self.rng.choice([self.apply_reduce, self.apply_aggregate, self.apply_group])(joined)

    def apply_union(self, operand):
        other = self.rng.choice(self.variables)
        kind = operand.kind if operand.kind == other.kind else "any"
        return Variable(operand.dataset.union(other.dataset), operand.elements + other.elements, kind)

    def apply_distinct(self, operand):
        key = None if operand.kind == "numbers" else compute_checksum
        groups = group_pairs((key(element) if key else element, element) for element in operand.elements)
        return Variable(operand.dataset.distinct(key), [values[0] for values in groups.values()], operand.kind)

    def apply_sort(self, operand):
        key = None if operand.kind == "numbers" else lambda element: compute_checksum(element) % 9
        descending = self.rng.random() < 0.5
        elements = sorted(operand.elements, key=key, reverse=descending)
        return Variable(operand.dataset.sort(key, descending), elements, operand.kind)

    def apply_shuffle(self, operand):
        seed = self.rng.randrange(100)
        indices = sorted(range(len(operand.elements)), key=lambda index: compute_priority(seed, index))
        return Variable(operand.dataset.shuffle(seed), [operand.elements[index] for index in indices], operand.kind)

    def apply_sample(self, operand):
        seed = self.rng.randrange(100)
        fraction = self.rng.choice([0, 0.25, 0.5, 0.75, 1])
        elements = [
            element
            for index, element in enumerate(operand.elements)
            if compute_priority(seed, index) < int(fraction * 2**63)
        ]
        return Variable(operand.dataset.sample(fraction, seed), elements, operand.kind)

    def apply_limit(self, operand):
        count = self.rng.choice([0, 7, 100, 400, 400])
        return Variable(operand.dataset.limit(count), operand.elements[:count], operand.kind)

    def apply_job(self, operand):
        operand = self.to_pairs(operand)
        job = Job(mapper=lambda key, value: [(value % 13, value)], reducer=lambda key, values: [(20 - key, values[0])])
        groups = group_pairs((value % 13, value) for _, value in operand.elements)
        return Variable(operand.dataset.apply(job), [(20 - key, values[0]) for key, values in groups.items()], "pairs")

    def apply_persist(self, operand):
        operand = self.to_keyed(operand) if self.rng.random() < 0.5 else operand
        dataset = operand.dataset.persist()
        if self.rng.random() < 0.7:  # The rest of the pipeline then reads the result of another run.
            assert dataset.count() == len(operand.elements)
        return operand._replace(dataset=dataset)


def check_pipeline(seed, directory, conf=None):
    """Run the pipeline of `seed` in the empty `directory`, and assert that it matches the computation on lists."""
    generator = PipelineGenerator(seed, directory, conf or {})
    last_output, *other_outputs = generator.build_outputs()
    description = f"seed {seed}: {generator.calls} {generator.conf}"
    # Reprs distinguish the types that compare equal, such as 1 and True.
    if not other_outputs:
        assert list(map(repr, last_output.dataset.collect())) == list(map(repr, last_output.elements)), description
        return
    outputs = {directory / f"output-{index}": output for index, output in enumerate([last_output, *other_outputs])}
    write_all({path.as_uri(): output.dataset.map(repr) for path, output in outputs.items()})
    for path, output in outputs.items():
        lines = [line for part in sorted(path.glob("part-*")) for line in part.read_text("utf-8").splitlines()]
        assert lines == list(map(repr, output.elements)), description


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:100", metavar="START:STOP")
    parser.add_argument("--inline", action="store_true", help="run the attempts in this process")
    parser.add_argument("--directory", help="the parent of the inputs and outputs, which a cluster's nodes must share")
    parser.add_argument("-D", dest="settings", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    if args.inline:
        import mapfold.driver.handle
        import mapfold.shipping.job_package
        from inline_backend import InlineBackend

        mapfold.driver.handle.start_backend = InlineBackend
        mapfold.shipping.job_package.unload_user_modules = lambda user_packages: None
    failed_seeds = []
    conf = dict(setting.split("=", 1) for setting in args.settings)
    with warm_workers():
        for seed in range(*map(int, args.seeds.split(":"))):
            with tempfile.TemporaryDirectory(dir=args.directory) as directory:
                try:
                    check_pipeline(seed, Path(directory), conf)
                    print(f"seed {seed} passed", flush=True)
                except Exception:
                    print(f"seed {seed} failed\n{traceback.format_exc(limit=-3)}", file=sys.stderr, flush=True)
                    failed_seeds.append(seed)
    sys.exit(f"failed seeds: {failed_seeds}" if failed_seeds else 0)


if __name__ == "__main__":
    main()
