"""Common argument errors have messages that state the correct usage."""

import io

import pytest

from mapfold import Job, reducers
from mapfold.cli import main


@pytest.mark.parametrize(
    ("invalid_call", "hint"),
    [
        (lambda: Job(reducers=sum), "did you mean reducer="),
        (lambda: Job(reducers=reducers.sum), "did you mean reducer="),
        (lambda: Job(conf="app.xml"), "add_resource"),
        (lambda: Job().run({"word": 1}), r"Input\(pairs="),
        (lambda: Job().run(io.StringIO("a line\n")), "give its name"),
    ],
)
def test_invalid_argument_error_suggests_the_correct_usage(invalid_call, hint):
    with pytest.raises(TypeError, match=hint):
        invalid_call()


def test_option_before_the_subcommand_is_rejected(capsys):
    with pytest.raises(SystemExit, match="2"):
        main.main(["-D", "a=b", "wordcount", "in", "out"])
    assert "the command comes before its options" in capsys.readouterr().err


def test_script_help_includes_its_docstring(run_python):
    assert (
        "Count 100% of words."
        in run_python("--help", script='"Count 100% of words."; import mapfold; mapfold.Job().main()').stdout
    )
