"""The JSON Lines kernel agrees with string methods."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from mapfold.kernels.json_lines import join_lines

TEXT = st.lists(st.sampled_from([*"{}[é", "x" * 29]), max_size=8).map("".join)
LINES = st.lists(TEXT.map(lambda text: "{" + text + "}") | TEXT, max_size=4)


@given(LINES, st.integers(0, 4))
def test_lines_are_joined_and_classified(lines, max_depth):
    joined_lines = join_lines(pa.array(["sliced off", *lines])[1:], max_depth)
    assert joined_lines.text.tobytes().decode() == "".join(f"{line}\n" for line in lines)
    assert joined_lines.are_objects == all(line.startswith("{") and line.endswith("}") for line in lines)
    assert joined_lines.deep_indices == [
        index
        for index, line in enumerate(lines)
        if len(line.encode()) > 2 * max_depth and line.count("{") + line.count("[") > max_depth
    ]
