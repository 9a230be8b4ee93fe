"""The same command produces the same files, counters and exit code in real Hadoop Streaming and in Mapfold."""

import bz2
import gzip
import json
import os
import random
import shlex
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from hadoop_jars import get_classpath
from helpers import TASK_COUNTERS
from mapfold import Configuration, Input, Job, SequenceFileOutputFormat
from mapfold.adapters.streaming.command import main
from repository_paths import DATA_DIRECTORY

pytestmark = [pytest.mark.hadoop, pytest.mark.timeout(600)]

SCRIPTS = DATA_DIRECTORY / "streaming_jobs"
LIB = "org.apache.hadoop.mapred.lib."
IO = "org.apache.hadoop.io."
BY_FIELDS = f"-partitioner {LIB}KeyFieldBasedPartitioner"
SORTED = f"-D mapreduce.job.output.key.comparator.class={LIB}KeyFieldBasedComparator"
COUNTED = f"-D mapred.output.key.class={IO}Text -D mapred.output.value.class={IO}LongWritable"
TEXTS = COUNTED.replace("LongWritable", "Text")
GZIP = "-D mapred.output.compress=true -D mapred.output.compression.codec=org.apache.hadoop.io.compress.GzipCodec"
SEQUENCES = "-outputformat org.apache.hadoop.mapred.SequenceFileOutputFormat"
WORDS = "-input books -mapper words.py -reducer total.py"

# Hadoop does not define the order of a key's values, so no job here depends on it.
JOBS = {
    "word count": WORDS,
    "three reducers": f"{WORDS} -numReduceTasks 3",
    "combiner": f"-D mapreduce.job.reduces=2 {WORDS} -combiner total.awk",
    "combiner that the reducer relies on": '-input books -mapper words.py -combiner "sed s/1$/combined/" -reducer uniq',
    "combiner on two fields": "-D stream.num.map.output.key.fields=2 -D stream.num.reduce.output.key.fields=2 "
    "-input visits.tsv -mapper 'cut -f1,3,4' -combiner total.py -reducer total.py",
    "shell tools": "-input books -mapper \"tr -s ' ' '\\n'\" -reducer 'uniq -c' -numReduceTasks 2",
    "cat and wc": "-input books/1.txt -input books/2.txt users.tsv -mapper /bin/cat -reducer wc",
    "globs and lists": "-input 'books/[12]*,users.tsv' -mapper 'wc -l'",
    "pipeline": "-input visits.tsv -mapper 'sh -c \"cut -f3 | sort -u\"' -reducer uniq",
    "quotes end words": "-input users.tsv -mapper \"awk -F'\\t' '{print $2,NR}'\"",
    "none": "-input books -mapper 'grep -v x' -reducer NONE",
    "no reducers": "-input books -mapper 'wc -w' -reducer false -combiner false -numReduceTasks 0",
    "several maps": "-D fs.file.impl.disable.cache=true -D fs.local.block.size=2000 -input visits.tsv "
    "-mapper 'wc -l' -reducer NONE",
    "header of a larger file": "-input large.txt -mapper 'sed 1d' -reducer 'wc -l'",
    "join": "-D stream.num.map.output.key.fields=2 -D mapreduce.partition.keypartitioner.options=-k1,1 "
    f"-input users.tsv visits.tsv -mapper tag.py -reducer 'awk -f join.awk' {BY_FIELDS} -numReduceTasks 3",
    "secondary sort": f"{SORTED} -D stream.num.map.output.key.fields=2 -D mapred.text.key.partitioner.options=-k1,1 "
    f"'-Dmapred.text.key.comparator.options=-k1,1 -k2,2nr' -input visits.tsv -mapper cat {BY_FIELDS} "
    "-reducer \"awk 'counts[$1]++ < 2'\" -numReduceTasks 4",
    "addresses": f"{SORTED} -D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=4 "
    "-D map.output.key.field.separator=. -D num.key.fields.for.partition=2 "
    "-D 'mapreduce.partition.keycomparator.options=-k2,2nr -k1,1n -k3' "
    f"-input addresses.txt -mapper cat -reducer cat {BY_FIELDS} -numReduceTasks 5",
    "numeric order": f"{SORTED} -D mapred.text.key.comparator.options=-nr -input visits.tsv -mapper 'cut -f4' "
    "-reducer 'uniq -c' -numReduceTasks 2",
    "separators": "-D stream.map.output.field.separator=:: -D stream.reduce.input.field.separator=, "
    "-D stream.reduce.output.field.separator=, -D mapred.textoutputformat.separator=| -input users.tsv "
    "-mapper 'sed s/\\t/:::/' -reducer cat",
    "too few fields": "-D stream.num.map.output.key.fields=3 -input users.tsv -mapper cat -reducer 'sed s/\\t/-/g'",
    "empty separator": "-D stream.map.output.field.separator= -input users.tsv -mapper cat -reducer NONE",
    "keys alone": "-D stream.reduce.input=keyonlytext -D stream.reduce.output=keyonlytext -input books "
    "-mapper words.py -reducer 'uniq -c'",
    "aggregate": "-input visits.tsv -mapper 'awk -f statistics.awk' -reducer aggregate",
    "aggregate in parts": "-input visits.tsv visits.tsv -mapper 'awk -f statistics.awk' "
    "-reducer Aggregate -numReduceTasks 3",
    "environment": "-D my.own-setting=a=b -D mapred.job.name=test -input users.tsv books/1.txt -mapper environment.sh "
    "-cmdenv COLOUR=red -cmdenv SUM=1+1=2 -reducer NONE",
    "reducer's environment": "-input books -mapper cat -reducer environment.sh -jobconf mapred.reduce.tasks=2 "
    "-jobconf mapred.job.name=legacy",
    "files": "-files users.tsv#names,far/far.py -input visits.tsv -mapper 'python3 far.py names' -reducer total.py",
    "file": "-input books -mapper far/split.py -reducer total.awk -file far/split.py",
    "zip": "-archives tables.zip#t -input visits.tsv -mapper 'python3 lookup.py t/in/users.tsv' -reducer total.py",
    "tar": "-archives far/tables.tgz -input visits.tsv -mapper 'python3 lookup.py tables.tgz/users.tsv' "
    "-reducer total.awk",
    "cache file": "-input visits.tsv -cacheFile users.tsv#alias -mapper 'python3 lookup.py alias' -reducer total.py",
    "side files": "-input books -mapper words.py -reducer side.sh -numReduceTasks 2",
    "counters": "-input visits.tsv -mapper count.sh -reducer 'uniq -c'",
    "identities": "-input users.tsv",
    "identities by name": f"{TEXTS} -input users.tsv -inputformat KeyValueTextInputFormat -mapper {LIB}IdentityMapper "
    f"-reducer {LIB}IdentityReducer -numReduceTasks 2",
    "inverse": f"{COUNTED} -input users.tsv -mapper {LIB}InverseMapper -reducer cat".replace(".output.", ".mapoutput."),
    "token count": f"{COUNTED} -input books -mapper {LIB}TokenCountMapper -combiner {LIB}LongSumReducer "
    f"-reducer {LIB}LongSumReducer -numReduceTasks 2",
    "regex": f"{COUNTED} -D 'mapred.mapper.regex=\\b(\\w)\\w+' -D mapred.mapper.regex.group=1 -input books "
    f"-mapper {LIB}RegexMapper -reducer {LIB}LongSumReducer",
    "field selection": f"{TEXTS} -D map.output.key.value.fields.spec=1,0:9,2- "
    f"-D reduce.output.key.value.fields.spec=3-4:0- -input visits.tsv -mapper {LIB}FieldSelectionMapReduce "
    f"-reducer {LIB}FieldSelectionMapReduce",
    "compressed input": "-input packed -mapper words.py -reducer total.py",
    "compressed output": f"{GZIP} {WORDS} -numReduceTasks 2",
    "key-value input": "-D stream.map.input.field.separator=: -input users.tsv -inputformat KeyValueTextInputFormat "
    "-mapper cat",
    "offsets": "-D stream.map.input.ignoreKey=false -input users.tsv -mapper cat -reducer NONE",
    "n lines": f"-D mapred.line.input.format.linespermap=9 -input users.tsv -inputformat {LIB}NLineInputFormat "
    "-mapper 'tail -n 2'",
    "combined input": f"-input books -inputformat {LIB}CombineTextInputFormat -mapper 'cut -f2' -reducer 'uniq -c'",
    "sequence file input": "-input floats -inputformat SequenceFileInputFormat -mapper cat",
    "bytes from a sequence file": "-input blobs -inputformat SequenceFileInputFormat -mapper cat",
    "sequence file as text": "-input blobs -inputformat SequenceFileAsTextInputFormat -mapper cat",
    "sequence file output": f"-input users.tsv -mapper 'head -n 2' -reducer cat -numReduceTasks 3 {SEQUENCES}",
    "null output": f"{WORDS} -outputformat {LIB}NullOutputFormat",
    "xml records": "-input pages.xml -mapper cat -reducer NONE "
    "-inputreader 'org.apache.hadoop.streaming.StreamXmlRecordReader,begin=<page>,end=</page>'",
    "record delimiter": "-D textinputformat.record.delimiter=</page> -input pages.xml -mapper 'wc -lc'",
    "any bytes": "-input bytes.bin -mapper cat -reducer 'env LC_ALL=C sort' -numReduceTasks 3",
    "line ends": "-input ends.txt -mapper 'od -An -c' -reducer NONE",
    "line ends of a program": "-input users.tsv -mapper 'sh -c \"cat - ends.txt\"' -reducer NONE",
    "empty input": "-input empty.txt -mapper 'wc -l' -reducer cat",
    "reducers with no input": "-input users.tsv -mapper 'sed -n 1p' -reducer 'wc -l' -numReduceTasks 3",
    "lazy": "-input users.tsv -mapper 'sed -n 1p' -reducer cat -numReduceTasks 3 -lazyOutput",
    "tolerated exit": "-D stream.non.zero.exit.is.failure=false -input users.tsv -mapper 'sh -c \"cat; exit 3\"'",
    "empty output separator": "-D mapred.textoutputformat.separator= -input users.tsv -mapper cat -reducer NONE",
    "inputs from a property": "-D mapred.input.dir=books -input users.tsv -mapper 'wc -l'",
    "another path": "-input users.tsv -cmdenv PATH=/nowhere -mapper cat",
    "first of two flags": "--input users.tsv --mapper 'cut -f2' -mapper false",
}
FAILING_JOBS = {
    "failed mapper": "-input users.tsv -mapper 'sh -c \"cat; exit 3\"'",
    "failed reducer with no input": "-input empty.txt -mapper cat -reducer 'grep x'",
    "missing program": "-input users.tsv -mapper no-such-program",
    "missing input": "-input nothing -mapper cat",
    "existing output": "-input users.tsv -mapper cat -output books",
    "missing file": "-input users.tsv -mapper cat -file nothing",
    "missing files": "-files nothing -input users.tsv -mapper cat",
    "unknown class": "-input users.tsv -mapper cat -partitioner com.example.Custom",
    "no input": "-mapper cat",
    "unknown flag": "-input users.tsv -mapper cat -colour red",
    "no aggregator": "-input users.tsv -mapper cat -reducer aggregate",
}
COMMANDS = JOBS | FAILING_JOBS
RECORD_COUNTERS = "MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_INPUT_GROUPS", "REDUCE_OUTPUT_RECORDS"


def write_inputs(directory):
    rng = random.Random(1)
    vocabulary = ["".join(rng.choices("abcxyzé中", k=rng.randint(1, 4))) for _ in range(200)]
    books = [
        "".join(" ".join(rng.choices(vocabulary, k=rng.randint(0, 9))) + "\n" for _ in range(line_count))
        for line_count in (90, 60, 30)
    ]
    visits = zip(rng.choices(range(30), k=400), rng.sample(range(10**5), 400), rng.choices("abcde", k=400), strict=True)
    files = {
        **{f"books/{number}.txt": book for number, book in enumerate(books, 1)},
        "packed/1.gz": gzip.compress(books[0].encode()) + gzip.compress(books[1].encode()),
        "packed/2.bz2": bz2.compress(books[2].encode()),
        "users.tsv": "".join(f"u{number}\tname{number * 7 % 25}\n" for number in range(25)),
        "visits.tsv": "".join(f"u{user}\t{time}\t/{page}\t{rng.randrange(1000)}\n" for user, time, page in visits),
        "addresses.txt": "".join(
            f"{rng.randrange(12)}.{rng.randrange(12)}.{line_count}.1\n" for line_count in range(200)
        ),
        "large.txt": "header\n" + f"{'x' * 999}\n" * 3000,
        "pages.xml": "<all>\n<page>a\n\tb</page> lost <page></page>\n<page><page>é</page>\n</all>\n",
        "bytes.bin": rng.randbytes(20_000),
        "ends.txt": b"\xef\xbb\xbfa\r\nb\rc\n\n\r\r\n\td\t\xff\r\nlast",
        "empty.txt": "",
        "far/far.py": (SCRIPTS / "lookup.py").read_text(),
        "far/split.py": (SCRIPTS / "words.py").read_text(),
    }
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with zipfile.ZipFile(directory / "tables.zip", "w") as archive:
        archive.write(directory / "users.tsv", "in/users.tsv")
    with tarfile.open(directory / "far/tables.tgz", "w:gz") as archive:
        archive.add(directory / "users.tsv", "users.tsv")
    for name, classes, pairs in [
        ("floats", ("IntWritable", "FloatWritable"), {1: 0.3, -2: 1e7}),
        ("blobs", ("BytesWritable", "NullWritable"), {b"\xff\0": None, b"a": None}),
    ]:
        conf = {"mapreduce.jobhistory.done-dir": directory / "history"}
        Job(reducers=0, output_format=SequenceFileOutputFormat(*classes), conf=conf).run(
            Input(pairs=pairs), directory / name
        )


def get_output_path(name, engine):
    return f"{engine}/{list(COMMANDS).index(name)}"


def build_arguments(name, engine):
    return [*shlex.split(COMMANDS[name]), "-output", get_output_path(name, engine)]


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory):
    """Create the inputs and scripts, and Hadoop's outputs for them. One JVM runs all the jobs."""
    directory = tmp_path_factory.mktemp("streaming")
    shutil.copytree(SCRIPTS, directory, dirs_exist_ok=True)
    write_inputs(directory)
    (directory / "hadoop").mkdir()
    for name in COMMANDS:
        (directory / f"hadoop/{name}.words").write_text("\0".join(build_arguments(name, "hadoop")))
    argv = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", get_classpath(), "RunAll.java"]
    argv += [f"hadoop/{name}.words" for name in COMMANDS]
    subprocess.run(argv, cwd=directory, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    return directory


def read_output_files(output_directory):
    def read_content(path):
        data = path.read_bytes()
        if data.startswith(b"SEQ"):  # The sync marker is random.
            return data[:55], list(SequenceFileOutputFormat().reader(str(path), Configuration()))
        return gzip.decompress(data) if path.suffix == ".gz" else data

    return {path.name: read_content(path) for path in output_directory.glob("[!.]*")}


def normalize_counters(counters):
    """Select the `counters` to compare. A zero counter equals an absent one."""
    return {
        (group, name): int(count)
        for group, name, count in counters
        if int(count)
        and (name in RECORD_COUNTERS if group == TASK_COUNTERS else not group.startswith(("org.", "mapfold")))
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_command_matches_hadoop(name, job_directory, inline_backend, monkeypatch, capsys):
    monkeypatch.chdir(job_directory)
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    exit_code, *counters = (job_directory / f"hadoop/{name}.words.result").read_text().splitlines()
    if name in FAILING_JOBS:
        with pytest.raises(SystemExit) as exc_info:
            main(build_arguments(name, "mapfold"))
        assert exc_info.value.code == int(exit_code) != 0
        return
    assert exit_code == "0"
    main([*build_arguments(name, "mapfold"), "--json"])
    files = read_output_files(job_directory / get_output_path(name, "mapfold"))
    assert files == read_output_files(job_directory / get_output_path(name, "hadoop"))
    assert name == "null output" or any(files.values())
    actual_counters = json.loads(capsys.readouterr().out)["counters"]
    counter_rows = [(group, *count) for group in actual_counters for count in actual_counters[group].items()]
    assert normalize_counters(counter_rows) == normalize_counters(line.split("\t") for line in counters)
