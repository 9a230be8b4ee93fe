import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mapfold.jit.runtime import json_scanner
from mapfold.jit.runtime.arena import create_arena
from mapfold.jit.runtime.json_values import unescape_string
from mapfold.jit.runtime.text import Text
from mapfold.native.language import GuardError

SCALARS = [None, True, False, 0, -12, 1.5, -1e-7, 1e22, "", "x" * 40, 'é"\\/\n\0👍']
INSERTIONS = ["", *'{}[],:"\\ \t\f-+.0eEu']


def generate_value(rng, depth=3):
    choice = rng.random()
    if depth == 0 or choice < 0.4:
        return rng.choice(SCALARS)
    items = [generate_value(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    return items if choice < 0.7 else dict(zip(["a", "é\t", ""], items, strict=False))


def decode_nodes(arena, nodes):
    kind, _, source = next(nodes)
    if kind not in (json_scanner.ARRAY, json_scanner.OBJECT):
        is_string = kind in (json_scanner.STRING, json_scanner.ESCAPED_STRING)
        return bytes(unescape_string(arena, source).data).decode() if is_string else json.loads(bytes(source))
    child_count = len(json.loads(bytes(source), object_pairs_hook=list))
    if kind == json_scanner.ARRAY:
        return [decode_nodes(arena, nodes) for _ in range(child_count)]
    return {decode_nodes(arena, nodes): decode_nodes(arena, nodes) for _ in range(child_count)}


@settings(max_examples=400)
@given(st.randoms(use_true_random=True))
def test_exactly_the_documents_that_json_accepts_are_scanned(rng):
    document = json.dumps(generate_value(rng), ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
    index = rng.randint(0, len(document))
    document = document[:index] + rng.choice(INSERTIONS) + document[index + rng.randint(0, 1) :]
    arena = create_arena(1 << 18)

    def decode_document():
        return decode_nodes(arena, iter(json_scanner.scan_document(arena, Text(document.encode(), False))))

    try:
        expected = json.loads(document)
    except ValueError:
        with pytest.raises(GuardError):
            json_scanner.scan_document(arena, Text(document.encode(), False))
        return
    if "\\ud" in repr(expected):  # A lone surrogate has no UTF-8 encoding.
        with pytest.raises(GuardError):
            decode_document()
    else:
        assert decode_document() == expected
