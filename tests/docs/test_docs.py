"""The manual's examples run, in order within each page, its links resolve, and the API reference is current."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from repository_paths import ROOT_DIRECTORY

PAGES = [*sorted(ROOT_DIRECTORY.glob("*.md")), *sorted((ROOT_DIRECTORY / "docs").rglob("*.md"))]
QUICK_PAGES = ("README",)


def extract_code_blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.skipif(os.name != "posix", reason="the examples use a POSIX shell")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem not in QUICK_PAGES))
        for page in PAGES
        if extract_code_blocks(page)
    ],
)
def test_examples_run(page, tmp_path, run_python):
    shutil.copytree(ROOT_DIRECTORY / "examples", tmp_path / "examples")
    format_shell_call = "__import__('subprocess').run(['sh', '-ec', {!r}], check=True)\n".format
    script = "".join(
        code if language == "python" else format_shell_call(code) for language, code in extract_code_blocks(page)
    )
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    process = run_python(script=script, env=os.environ | {"PATH": path}, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        text = (page.parent / file if file else page).read_text("utf-8", "replace")
        headings = [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, (file, anchor)


def test_api_reference_is_current(run_python):
    process = run_python(ROOT_DIRECTORY / "docs/generate_api_reference.py")
    assert process.stdout == (ROOT_DIRECTORY / "docs/reference/api.md").read_text("utf-8"), process.stderr
