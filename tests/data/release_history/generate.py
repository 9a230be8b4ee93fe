"""Write the `root` directory beside this file. Run this script with an interpreter that has Mapfold 0.1.0 installed.

Every path of the generating machine is replaced with text of equal length, which keeps the pickles valid.
"""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import mapfold

ROOT_PLACEHOLDER = "/ROOT_PLACEHOLDER"
SCENARIOS = ["wordcount", "chain", "failed", "table", "custom", "overwrite", "s3"]


def tokenize_line(offset, line):
    return [(word, 1) for word in line.split()]


def parse_number(offset, line):
    yield line, int(line)


class MarkerCommitter(mapfold.Committer):
    def __init__(self, marker_path):
        self.marker_path = marker_path

    def setup_job(self):
        Path(self.marker_path).write_text("uncommitted\n")

    def abort_job(self):
        Path(self.marker_path).unlink(missing_ok=True)

    def suspend_job(self):
        return [self.marker_path]


class MarkerOutputFormat(mapfold.NullOutputFormat):
    def committer(self, output, conf):
        return MarkerCommitter(os.path.abspath("custom.marker"))


def run_scenario(name):
    """Run the job `name` in the current directory, with the run key that it would have in `ROOT_PLACEHOLDER`."""
    get_identity = mapfold.FileOutputFormat.identity
    mapfold.FileOutputFormat.identity = lambda *args: get_identity(*args).replace(os.getcwd(), ROOT_PLACEHOLDER)
    conf = {"mapfold.workers": 1, "mapreduce.map.maxattempts": 1}
    failing_conf = conf | {"mapreduce.input.fileinputformat.split.maxsize": 2}
    word_count = mapfold.Job(mapper=tokenize_line, reducer=mapfold.reducers.sum, name=name, conf=conf)
    match name:
        case "wordcount":
            word_count.run("input.txt", "overwritten")
        case "chain":
            word_count.then(mapfold.Job(name=name, conf=conf)).run("input.txt", "chained")
        case "failed":
            mapfold.Job(mapper=parse_number, reducers=0, name=name, conf=failing_conf).run("input.txt", "resumed")
        case "table":
            Path("numbers.db").touch()
            table = mapfold.DBOutputFormat("numbers", columns=["text", "number"])
            job = mapfold.Job(mapper=parse_number, reducers=0, name=name, output_format=table, conf=failing_conf)
            job.run("input.txt", "sqlite:///numbers.db")
        case "custom":
            marker = MarkerOutputFormat()
            job = mapfold.Job(mapper=parse_number, reducers=0, name=name, output_format=marker, conf=failing_conf)
            job.run("input.txt", "custom")
        case "overwrite":  # The driver exits after renaming the previous output, before publishing the new output.
            sys.addaudithook(exit_before_publishing)
            mapfold.Job(name=name, conf=conf).run("input.txt", "overwritten", overwrite=True)
        case "s3":
            pickle_s3_committer()


def exit_before_publishing(event, args):
    if event == "os.rename" and os.fspath(args[1]).endswith("/overwritten"):
        os._exit(1)


def pickle_s3_committer():
    """Construct and pickle an S3 committer. This makes no request."""
    from mapfold.formats.store_committers import CopyingCommitter
    from mapfold.shipping.pickler import JobPickler

    os.environ["REGION"] = "test-region"
    conf = mapfold.Configuration({"fs.s3a.endpoint": "http://127.0.0.1:1", "fs.s3a.endpoint.region": "${env.REGION}"})
    with open("s3-committer.pickle", "wb") as file:
        JobPickler(file, ["__main__"], {}).dump(CopyingCommitter("s3://bucket/output", "job_1", True, conf=conf))


def main():
    root = Path(tempfile.mkdtemp(prefix="root", dir="/tmp"))
    assert len(str(root)) == len(ROOT_PLACEHOLDER)
    (root / "scratch").mkdir()
    (root / "input.txt").write_text("1\n2\nx\n")
    script_path = shutil.copy(__file__, root)
    environment = {"XDG_STATE_HOME": str(root / "state"), "TMPDIR": str(root / "scratch"), "USER": "user"}
    for name in SCENARIOS:
        subprocess.run([sys.executable, "-B", script_path, name], cwd=root, env=environment)
    os.remove(script_path)
    machine_paths = [*site.getsitepackages(), sys.prefix, sys.base_prefix, str(Path(mapfold.__file__).parents[1])]
    fixture_root = Path(__file__).with_name("root")
    shutil.rmtree(fixture_root, ignore_errors=True)
    for path in filter(Path.is_file, root.rglob("*")):
        content = path.read_bytes().replace(bytes(root), ROOT_PLACEHOLDER.encode())
        for machine_path in machine_paths:
            content = content.replace(machine_path.encode(), b"/".ljust(len(machine_path), b"_"))
        fixture_path = fixture_root / path.relative_to(root)
        fixture_path.parent.mkdir(parents=True, exist_ok=True)
        fixture_path.write_bytes(content)
    shutil.rmtree(root)


if __name__ == "__main__":
    if sys.argv[1:]:
        with suppress(mapfold.JobFailed):
            run_scenario(sys.argv[1])
    else:
        main()
