import re

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mapfold.jit.library.regex_compiler import compile_pattern
from mapfold.jit.runtime.arena import Arena, create_arena
from mapfold.jit.runtime.lists import ITEMS, append_item, create_list
from mapfold.jit.runtime.regex_matcher import RegexProgram
from mapfold.jit.runtime.regex_operations import iterate_matches
from mapfold.jit.runtime.text import Text
from mapfold.native.language import Array, kernel

ARENA = create_arena(1 << 16)
ATOMS = [*"ab1 é.", r"\w", r"\W", r"\d", r"\S", r"\s", "[ab]", "[^a]", r"[^\dé-ü]", "[A-Z_]"]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", ""]
QUANTIFIERS = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{2,}?"]
FLAGS = [re.NOFLAG, re.NOFLAG, re.IGNORECASE, re.MULTILINE | re.DOTALL, re.ASCII]
CHARACTERS = "aaabbA1_ \néÉ٣\u00a0👍"


def generate_pattern(rng, depth=2):
    parts = []
    for _ in range(rng.randint(1, 3)):
        choice = rng.random()
        if choice < 0.15:
            parts.append(rng.choice(ANCHORS))
        elif choice < 0.6 or depth == 0:
            parts.append(rng.choice(ATOMS) + rng.choice(QUANTIFIERS))
        else:
            body = "|".join(generate_pattern(rng, depth - 1) for _ in range(rng.randint(1, 2)))
            parts.append(f"({rng.choice(['', '', '?:'])}{body}){rng.choice(QUANTIFIERS)}")
    return "".join(parts)


@kernel
def list_bounds(arena: Arena, program: RegexProgram, text: Text) -> Array[int]:
    arena.used_bytes = 0
    all_bounds = create_list(arena, int, 0)
    for bounds in iterate_matches(arena, program, text):
        for offset in bounds:
            append_item(arena, all_bounds, offset)
    return all_bounds[ITEMS]


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_matches_and_groups_are_those_of_re(rng):
    pattern = re.compile(generate_pattern(rng), rng.choice(FLAGS))
    compiled_pattern = compile_pattern(pattern)
    assume(compiled_pattern)
    for _ in range(5):
        string = "".join(rng.choices(CHARACTERS, k=rng.randint(0, 10)))
        indices = [index for match in pattern.finditer(string) for span in match.regs for index in span]
        expected = [len(string[:index].encode()) if index >= 0 else -1 for index in indices]
        actual = list_bounds(ARENA, compiled_pattern.program, Text(string.encode(), False))
        assert list(actual) == expected, (pattern, string)
