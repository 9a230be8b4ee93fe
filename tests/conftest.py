import compileall
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import mapfold

os.environ["MAPFOLD_KERNEL_CHECKS"] = "1"  # Workers inherit it, and compile their kernels with bounds checks.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# A background job ignores SIGINT, and nohup SIGHUP. Children would inherit that, but they do not inherit a handler.
for signal_number in {signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGINT)}:
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda signal_number, frame: None)


def pytest_addoption(parser):
    parser.addoption("--jit", action="store_true", help="make mapfold.jit=on the default of every job")


def pytest_sessionstart(session):
    """Compile the package once. Under PYTHONDONTWRITEBYTECODE, each child process would compile it again."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(mapfold.__file__).parent, quiet=2)


@pytest.fixture(autouse=True)
def isolated_scratch_directory(tmp_path_factory, monkeypatch, pytestconfig):
    """Isolate the history, scratch files and Hadoop settings from the machine's. Return the scratch directory."""
    root_directory = tmp_path_factory.mktemp("private")
    (root_directory / "scratch").mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(root_directory))
    monkeypatch.setenv("TMPDIR", str(root_directory / "scratch"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    if pytestconfig.getoption("--jit"):
        jit_property = "<property><name>mapfold.jit</name><value>on</value></property>"
        (root_directory / "mapred-site.xml").write_text(f"<configuration>{jit_property}</configuration>")
        monkeypatch.setenv("HADOOP_CONF_DIR", str(root_directory))
    return root_directory / "scratch"


@pytest.fixture
def write_file(tmp_path):
    """Write a file under tmp_path, and return its path."""

    def write_content(content, name="in.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def run_python(tmp_path):
    """Run Python in tmp_path, on arguments or on the source of a script."""

    def run_interpreter(*args, script=None, **options):
        if script is not None:
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
            args = ("script.py", *args)
        argv = [sys.executable, *map(str, args)]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=100, **options)

    return run_interpreter


@pytest.fixture
def inline_backend(monkeypatch):
    """Run attempts in this process. The whole engine runs but for the worker pool, at a hundredth of the cost."""
    from inline_backend import InlineBackend

    monkeypatch.setattr("mapfold.driver.handle.start_backend", InlineBackend)
    monkeypatch.setattr("mapfold.shipping.job_package.unload_user_modules", lambda user_packages: None)


def pytest_make_parametrize_id(val, argname):
    """Omit bytes from test ids: an archive contains a timestamp, so the ids would differ between xdist workers."""
    return argname if isinstance(val, bytes) else None
