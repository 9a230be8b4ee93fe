"""Inspect and reseed the random generators of the standard library and of NumPy."""

import os
import pickle
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

from mapfold.udf.private_apis import (
    get_bit_generator,
    get_numpy_global_generator,
    reseed_bit_generator,
    set_seed_sequence,
)
from mapfold.udf.user_sources import read_user_sources

# An instance of one of `get_generator_types()`. Naming NumPy's classes would import `numpy.random` in every worker.
type RandomGenerator = Any

_MT_WORD_COUNT = 624
_WORD_MASK = 0xFFFFFFFF


def get_generator_types() -> tuple[type, ...]:
    """Return the classes that have a random state. A NumPy `Generator` keeps its state in a `BitGenerator`."""
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is None or not hasattr(numpy_random, "RandomState"):  # NumPy imports the module on first use.
        return (random.Random,)
    return random.Random, numpy_random.RandomState, numpy_random.BitGenerator, numpy_random.SeedSequence


def is_generator(value: object) -> bool:
    return issubclass(type(value), get_generator_types()) and not isinstance(value, random.SystemRandom)


def get_global_generators() -> list[RandomGenerator]:
    """Return the generators behind the functions of `random` and, if it is loaded, `numpy.random`."""
    generators = [random.seed.__self__, get_numpy_global_generator()]  # type: ignore[attr-defined]
    return [generator for generator in generators if generator is not None]


def get_generator_state(generator: RandomGenerator) -> object:
    """Return a value that changes when `generator` is drawn from or spawned."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    numpy_random = sys.modules["numpy.random"]
    if isinstance(generator, numpy_random.SeedSequence):
        return generator.n_children_spawned
    if isinstance(generator, numpy_random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(generator.state), getattr(generator.seed_seq, "n_children_spawned", 0)


def reseed_generator(generator: RandomGenerator) -> None:
    """Seed `generator` in place from the operating system's entropy."""
    if isinstance(generator, random.Random):
        generator.seed()
    elif isinstance(generator, sys.modules["numpy.random"].RandomState):
        reseed_bit_generator(get_bit_generator(generator))
        generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
    elif isinstance(generator, sys.modules["numpy.random"].SeedSequence):
        generator.__init__()
    else:
        reseed_bit_generator(generator)


def watch_seed_calls(generator: RandomGenerator) -> Callable[[], bool]:
    """Return a predicate that is true once `generator.seed` has been called, through any variable or parameter."""
    if isinstance(generator, random.Random):

        def forward_seed_call(*args: Any, **kwargs: Any) -> None:
            vars(generator).pop("seed", None)
            generator.seed(*args, **kwargs)

        vars(generator)["seed"] = forward_seed_call
        return lambda: "seed" not in vars(generator)
    numpy_random = sys.modules["numpy.random"]
    if isinstance(generator, numpy_random.RandomState):
        # A `RandomState` accepts no attributes, but `seed` replaces its bit generator's `seed_seq`, which no draw uses.
        bit_generator: RandomGenerator = get_bit_generator(generator)
        sentinel = numpy_random.SeedSequence(0)
        set_seed_sequence(bit_generator, sentinel)
        return lambda: bit_generator.seed_seq is not sentinel
    return lambda: False


def is_unseeded(generator: RandomGenerator) -> bool:
    """Return whether `generator` is known to have been seeded from the operating system's entropy."""
    if isinstance(generator, random.Random):
        return _has_full_length_key(random.Random.getstate(generator)[1])
    bit_generator = get_bit_generator(generator) or generator
    entropy = getattr(getattr(bit_generator, "seed_seq", bit_generator), "entropy", None)
    # NumPy takes 128 bits. Its manual also recommends writing such a number into the program, as a seed.
    return type(entropy) is int and 96 < entropy.bit_length() <= 128 and not _is_in_user_source(entropy)


def _has_full_length_key(state: Sequence[int]) -> bool:
    """Invert the Mersenne Twister's `init_by_array`, and return whether the key had as many words as `state`.

    Python's own entropy has that length. A shorter key, which any seed is, repeats.

    >>> [_has_full_length_key(random.Random(seed).getstate()[1]) for seed in (None, 0, 2**128, "text")]
    [True, False, False, False]
    """
    if state[0] != 1 << 31 or state[_MT_WORD_COUNT] != _MT_WORD_COUNT:
        return False  # A draw has overwritten the key.

    def scramble_word(word: int, multiplier: int) -> int:
        return (word ^ (word >> 30)) * multiplier & _WORD_MASK

    initial_state = [19650218]
    for index in range(1, _MT_WORD_COUNT):
        initial_state.append((scramble_word(initial_state[-1], 1812433253) + index) & _WORD_MASK)
    first_pass_words = {
        index: (state[index] + index) & _WORD_MASK ^ scramble_word(state[index - 1], 1566083941)
        for index in range(3, _MT_WORD_COUNT)
    }
    key_words = {
        (first_pass_words[index] - (initial_state[index] ^ scramble_word(first_pass_words[index - 1], 1664525)))
        & _WORD_MASK
        for index in range(4, _MT_WORD_COUNT)
    }
    return len(key_words) > _MT_WORD_COUNT - 10


def _is_in_user_source(number: int) -> bool:
    text = "\n".join([read_user_sources(), *os.environ.values()]).replace("_", "").lower()
    return str(number) in text or f"{number:x}" in text
