"""Previews and results show users' text as text, in a terminal and in a real Jupyter kernel."""

import json
import shutil
from html.parser import HTMLParser
from itertools import count

import pytest

import mapfold
from mapfold import Input, Job, reducers
from mapfold.display.notebook import render_html
from mapfold.display.view import Section, View, format_view, tabulate_elements
from repository_paths import ROOT_DIRECTORY

HOSTILE_TEXT = "<img src=x>[bold]$a$\x1b[2J"


def list_tags(html):
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(html)
    return tags


def split_words(offset, line):
    for word in line.split():
        yield word, 1


def test_text_is_escaped_and_values_are_truncated():
    elements = [{HOSTILE_TEXT: HOSTILE_TEXT, "size": value} for value in ("x" * 10**6, b"x" * 10**6, 10**5000)]
    panel = tabulate_elements(elements, HOSTILE_TEXT)._replace(error=HOSTILE_TEXT)
    view = View(HOSTILE_TEXT, HOSTILE_TEXT, [Section([panel], HOSTILE_TEXT)], HOSTILE_TEXT)
    html = render_html(view)
    text = format_view(view)
    assert "img" not in list_tags(html) and "mathjax_ignore" in html and len(html) < 10_000
    assert "\x1b" not in html + text and r"<img src=x>[bold]$a$\x1b[2J" in text and len(text) < 3000


def test_result_shows_its_first_rows_or_why_it_cannot(inline_backend, tmp_path):
    result = Job(reducers=1).run(Input(values=[f"row {index}" for index in range(30)]), tmp_path / "out")
    assert "row 9" in result._repr_html_() and "row 10" not in result._repr_html_()
    shutil.rmtree(tmp_path / "out")
    assert "the output cannot be read" in result._repr_html_()


def test_preview_shows_each_stage_and_changes_nothing(inline_backend, write_file, isolated_scratch_directory, capsys):
    seen_lines = []

    def record_line(offset, line):
        seen_lines.append(line)
        mapfold.context().counter("test", "lines").increment()
        return split_words(offset, line)

    def swap_pair(word, count):
        mapfold.context().output("words").write(word, None)
        yield count, word

    chain = Job(mapper=record_line, reducer=reducers.sum, reducers=3).then(Job(mapper=swap_pair, reducers=0))
    preview = chain.preview(write_file("b a\nb\n"))
    first_step, second_step = preview.steps
    assert first_step.records == [(0, "b a"), (4, "b")] and first_step.map_output == [("b", 1), ("a", 1), ("b", 1)]
    assert first_step.groups == [("a", (1, [1])), ("b", (2, [1, 1]))] and first_step.results == [("a", 1), ("b", 2)]
    assert second_step.map_output == [(1, "a"), (2, "b")] and len(second_step.named_outputs["words"]) == 2
    assert preview.is_full_input and preview.counters["test"] == {"lines": 2}
    assert capsys.readouterr().err == f"{preview}\n" and "sample of 2 records" in str(preview)
    assert not seen_lines and list(isolated_scratch_directory.parent.rglob("*")) == [isolated_scratch_directory]


@pytest.mark.slow
def test_preview_bounds_an_endless_input_and_a_large_map_output(inline_backend):
    preview = Job(mapper=lambda key, value: enumerate(range(10_000)), reducers=0).preview(
        Input(values=count()), records=5
    )
    assert len(preview.steps[0].map_output) == 20_000
    assert len(preview.steps[0].records) == 5 and not preview.is_full_input and "partial" in str(preview)


@pytest.mark.parametrize("role", ["mapper", "reducer"])
def test_preview_marks_the_record_that_failed(inline_backend, write_file, role):
    code = {
        "mapper": {"mapper": lambda offset, line: [(int(line), 1)]},
        "reducer": {"mapper": split_words, "reducer": lambda word, counts: [(int(word), 1)]},
    }
    preview = Job(**code[role]).preview(write_file("".join(f"{index}\n" for index in range(30)) + "oops\n"))
    [marked_line] = [line for line in str(preview).splitlines() if "✗" in line]
    assert "'oops'" in marked_line and "invalid literal" in preview.failure.error


@pytest.mark.parametrize(("line", "exit_code", "state"), [("1", 0, "previewed"), ("x", 1, "failed")])
def test_preview_option_writes_no_output(inline_backend, write_file, tmp_path, capsys, line, exit_code, state):
    job = Job(mapper=lambda offset, line: [(int(line), 1)], reducers=0)
    with pytest.raises(SystemExit) as exception_info:
        job.main([str(write_file(line)), str(tmp_path / "out"), "--preview", "--json"])
    stdout, stderr = capsys.readouterr()
    assert exception_info.value.code == exit_code and json.loads(stdout)["state"] == state
    assert stderr.count("Map output") == 1 and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_example_notebook_runs_on_a_real_kernel(tmp_path):
    import nbformat
    from nbclient import NotebookClient

    # The mapper waits until the front end has received a progress bar.
    gate_path = tmp_path / "gate"
    progress_source = f"""
def wait_for_gate(index, value):
    while not Path({str(gate_path)!r}).exists():
        __import__("time").sleep(0.01)

result = Job(mapper=wait_for_gate, name={HOSTILE_TEXT!r}).run(mapfold.Input(values=[0]))
"""
    progress_bars = []

    class GatedClient(NotebookClient):
        def process_message(self, message, cell, cell_index):
            html = message["content"].get("data", {}).get("text/html", "")
            if cell.source == progress_source and "bold" in html:
                progress_bars.append(html)
                gate_path.touch()
            return super().process_message(message, cell, cell_index)

    notebook = nbformat.read(ROOT_DIRECTORY / "examples/notebook.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(progress_source))
    GatedClient(notebook, timeout=100, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    values = [output.data["text/html"] for output in outputs if output.output_type == "execute_result"]
    failed_preview, preview, result, source_dataset, shuffled_dataset = values[:5]
    assert "Bergen" in source_dataset and "not computed" in shuffled_dataset
    assert '<tr class="mapfold-failed">' in failed_preview and "Groups" in preview and "orders.malformed = 1" in result
    assert progress_bars and "img" not in list_tags(progress_bars[0])
    assert not any(output.get("name") == "stderr" for output in outputs)
    displays = [output.data["text/html"] for output in outputs if output.output_type == "display_data"]
    [shown_dataset] = filter(None, displays)  # The progress bars have been cleared.
    assert "Bergen" in shown_dataset
