"""A command prints a user error in one line, and keeps the traceback of an internal bug."""

import json

import pytest

from mapfold import InputFormat, Job
from mapfold.cli import conf
from mapfold.errors import ValidationError

pytestmark = pytest.mark.usefixtures("inline_backend")

# Built-in callables add no frame, so an error in one appears to come from the Mapfold code that calls it.
INTERNAL_BUGS = [("{!x}".format, ValueError), (int, TypeError)]


class RaisingInputFormat(InputFormat):
    def __init__(self, error):
        self.error = error

    def splits(self, inputs, conf):
        raise self.error

    def reader(self, split, conf):
        return []


def assert_rejected(capsys, message, job, *paths, **options):
    with pytest.raises(SystemExit, match="1"):
        job.main([*map(str, paths), "--json"], **options)
    stdout, stderr = capsys.readouterr()
    assert stderr == f"mapfold: {message}\n"
    assert json.loads(stdout) == {"error": message, "state": "refused", "counters": {}}


@pytest.mark.parametrize("error_class", [ValidationError, OSError, ValueError])
def test_format_rejects_a_job_in_one_line(error_class, tmp_path, capsys):
    job = Job(input_format=RaisingInputFormat(error_class("no rows")))
    assert_rejected(capsys, "no rows", job, "in", tmp_path / "out")


def test_installed_format_rejects_a_job_in_one_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("mapfold.api.script_main.is_user_module", lambda module_name: False)
    job = Job(input_format=RaisingInputFormat(ValueError("no rows")))
    assert_rejected(capsys, "no rows", job, "in", tmp_path / "out")


def test_inputs_function_rejects_a_job_in_one_line(write_file, tmp_path, capsys):
    def reject_paths(paths, conf):
        raise ValueError("expected two paths")

    assert_rejected(capsys, "expected two paths", Job(), write_file("a"), tmp_path / "out", inputs=reject_paths)


@pytest.mark.parametrize(
    ("input_format", "reason"), [("mapfold.InputFormat", "abstract class"), (RaisingInputFormat, "argument: 'error'")]
)
def test_format_that_cannot_be_instantiated_is_rejected_in_one_line(input_format, reason, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        Job(input_format=input_format).main(["in", str(tmp_path / "out")])
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("mapfold: cannot instantiate the format ")
    assert reason in line


def test_type_error_in_a_format_constructor_propagates(tmp_path):
    class BrokenInputFormat(RaisingInputFormat):
        def __init__(self):
            raise TypeError("a bug")

    with pytest.raises(TypeError, match="a bug"):
        Job(input_format=BrokenInputFormat).main(["in", str(tmp_path / "out")])


def test_type_error_in_a_format_propagates(tmp_path):
    with pytest.raises(TypeError, match="a bug"):
        Job(input_format=RaisingInputFormat(TypeError("a bug"))).main(["in", str(tmp_path / "out")])


@pytest.mark.parametrize(("failing_function", "error_class"), INTERNAL_BUGS)
def test_internal_bug_propagates_from_each_command(failing_function, error_class, tmp_path, monkeypatch):
    monkeypatch.setattr("mapfold.api.job.validate_settings", failing_function)
    monkeypatch.setattr("mapfold.cli.conf.validate_settings", failing_function)
    with pytest.raises(error_class):
        Job().main(["in", str(tmp_path / "out")])
    with pytest.raises(error_class):
        conf.main([])
