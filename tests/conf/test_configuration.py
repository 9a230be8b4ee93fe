import json
import pickle
import zipfile
from importlib.util import find_spec
from pathlib import Path
from string import ascii_lowercase
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mapfold
from helpers import read_parts
from mapfold import Configuration, Job
from mapfold.cli import main
from mapfold.conf import generate_docs, parsers, settings
from mapfold.conf.configuration import build_job_configuration
from mapfold.conf.validation import validate_settings
from repository_paths import ROOT_DIRECTORY


def render_xml(properties, final_names=()):
    rows = [
        f"<property><name>{name}</name><value>{escape(str(value), {chr(13): '&#13;'})}</value>"
        f"<final>{str(name in final_names).lower()}</final></property>\n"
        for name, value in properties.items()
    ]
    return f"<configuration>\n{''.join(rows)}</configuration>"


@pytest.fixture
def write_site_file(write_file, tmp_path, monkeypatch):
    """Return a function that writes a site file, and change the working directory to `tmp_path`."""
    (tmp_path / "etc").mkdir()
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path / "etc"))
    monkeypatch.chdir(tmp_path)
    return lambda component, *args: write_file(render_xml(*args), f"etc/{component}-site.xml")


def test_each_layer_overrides_previous_layers_and_tasks_see_the_source(
    write_site_file, write_file, tmp_path, inline_backend
):
    layers = ["core", "hdfs", "mapred", "yarn", "added", "code", "conf", "D"]
    properties_by_layer = {
        layer: dict.fromkeys(layers[layer_index:], layer) for layer_index, layer in enumerate(layers)
    }
    for layer in layers[:4]:
        write_site_file(layer, properties_by_layer[layer])
    conf = Configuration(properties_by_layer["code"])
    conf.add_resource(write_file(render_xml(properties_by_layer["added"]), "added.xml"))

    def emit_setting_sources(offset, line):
        conf = mapfold.context().conf
        for name in [*layers, "mapreduce.map.maxattempts"]:
            yield conf[name], Path(conf.source(name)).name

    write_file("a")
    write_file(render_xml(properties_by_layer["conf"]), "conf.xml")
    result = Job(mapper=emit_setting_sources, reducers=0, conf=conf).main(
        ["-DD=D", "-conf", "conf.xml", "in.txt", "out"]
    )
    assert list(result.read()) == [
        *((layer, f"{layer}-site.xml:2") for layer in layers[:4]),
        *[("added", "added.xml:2"), ("code", "code"), ("conf", "conf.xml:2"), ("D", "-D"), ("4", "default")],
    ]


def test_final_property_overrides_later_files_but_not_code(write_site_file, write_file, caplog):
    write_site_file("core", {"a": "site", "b": "site"}, ["a", "b"])
    job_conf = Configuration({"b": "code"})
    overrides = Configuration()
    job_conf.add_resource(write_file(render_xml({"a": "added", "c": "added"}, ["c"])))
    overrides.add_resource(write_file(render_xml({"a": "conf", "c": "conf"})))
    assert build_job_configuration(Configuration(job_conf), overrides) == {"a": "site", "b": "code", "c": "added"}
    assert "c is final" in caplog.text


def test_a_default_is_read_but_is_not_set():
    conf = build_job_configuration(Configuration(), Configuration())
    name = settings.MAP_ATTEMPTS.name
    assert (conf[name], name in conf, conf.pop(name, None), Configuration().get(name)) == ("4", False, None, None)
    assert conf.setdefault(name, "2") == "2"


def test_every_default_can_be_written_as_a_setting():
    for setting in settings.DECLARED.values():
        if setting.default_text:
            assert setting.parser(setting.default_text) == setting.default


def test_a_copy_is_independent_and_still_expands():
    original_conf = Configuration({"a": "${b}", "b": "1"})
    copied_conf = Configuration(original_conf)
    copied_conf["b"] = 2
    assert (original_conf["a"], copied_conf["a"]) == ("1", "2")


def test_pickle_contains_only_the_used_variables_of_the_driver_environment(monkeypatch):
    monkeypatch.setenv("USED", "driver")
    monkeypatch.setenv("UNUSED", "private")
    monkeypatch.delenv("ABSENT", raising=False)
    job_conf = Configuration({"a": "${env.${b}} ${env.ABSENT}", "b": "USED", "x": "${y}", "y": "${x}"})
    conf = build_job_configuration(job_conf, Configuration())
    monkeypatch.setenv("USED", "worker")
    monkeypatch.setenv("ABSENT", "worker")
    pickled_conf = pickle.dumps(conf)
    assert pickle.loads(pickled_conf)["a"] == "driver ${env.ABSENT}"
    assert b"private" not in pickled_conf


def test_undefined_variable_is_not_expanded(write_file, tmp_path, inline_backend):
    Job(conf={settings.SEPARATOR.name: "${x}"}).run(write_file("a"), tmp_path / "out")
    assert read_parts(tmp_path / "out") == {"part-r-00000": b"0${x}a\n"}


def test_expansion_length_is_limited():
    with pytest.raises(ValueError, match="a: the value expands to more"):
        Configuration({"a": "${b}" * 10, "b": "x" * 200_000})["a"]


CLUSTER_SITE_PROPERTIES = {
    "mapreduce.framework.name": "yarn",
    "mapreduce.cluster.local.dir": "/no/disk1/mapred,${hadoop.tmp.dir}/mapred/local",
    "mapreduce.jobhistory.done-dir": "hdfs:///mr-history/done",
    "mapreduce.job.reduce.shuffle.consumer.plugin.class": "org.apache.hadoop.mapreduce.task.reduce.DirectShuffle",
    "mapreduce.task.io.sort.factor": 10,
    "mapreduce.map.output.compress": "true",
    "mapreduce.map.output.compress.codec": "com.hadoop.compression.lzo.LzoCodec",
    "mapreduce.job.queuename": "default",
    "mapreduce.job.maps": 16,
    "mapreduce.am.max-attempts": 2,
    "mapreduce.map.java.opts": "-Xmx${mapreduce.reduce.java.opts}",
    "mapreduce.reduce.java.opts": "${mapreduce.map.java.opts}",
    "fs.s3.endpoint": "unused",
    "fs.s3a.threads.max": "${cores}",
    "mapred.reduce.tasks": 2,
}


def test_cluster_tuning_in_a_site_file_is_ignored(write_site_file, write_file, tmp_path, inline_backend, caplog):
    write_site_file("mapred", CLUSTER_SITE_PROPERTIES)
    Job().run(write_file("a"), "out")
    assert (len(read_parts(tmp_path / "out")), caplog.text) == (2, "")
    conf = build_job_configuration(Configuration(), Configuration())
    assert settings.SORT_FACTOR.get_value(conf) == settings.SORT_FACTOR.default
    assert conf["mapreduce.map.output.compress"] == "false"
    assert conf["mapreduce.framework.name"] == "yarn"


def test_first_writable_scratch_directory_of_a_site_file_is_selected(write_site_file, tmp_path):
    write_site_file("mapred", {"mapred.local.dir": f"/no/disk1/mapred, {tmp_path}/local, {tmp_path}"})
    assert (
        settings.LOCAL_DIR.get_value(build_job_configuration(Configuration(), Configuration())) == f"{tmp_path}/local"
    )


@pytest.mark.hadoop
def test_hadoop_default_files_are_valid_site_files(write_site_file, write_file, tmp_path, inline_backend, caplog):
    (jar,) = Path(find_spec("pyspark").origin).parent.glob("jars/hadoop-client-api-*.jar")
    with zipfile.ZipFile(jar) as jar_file:
        for component in "core", "mapred", "yarn":
            write_file(jar_file.read(f"{component}-default.xml"), f"etc/{component}-site.xml")
    Job().run(write_file("a"), "out")
    conf = build_job_configuration(Configuration(), Configuration())
    assert len(conf) > 1000
    validate_settings(Configuration({name: conf.get_raw(name) for name in conf}))  # As from -D, which is stricter.
    assert (read_parts(tmp_path / "out"), caplog.text) == ({"part-r-00000": b"0\ta\n"}, "")


@pytest.mark.parametrize(
    ("misspelled_name", "expected_name"),
    [
        ("mapreduce.job.reducers", "mapreduce.job.reduces"),
        ("mapred.reduce.task", "mapred.reduce.tasks"),
        ("fs.defaultfs", "fs.defaultFS"),
        ("mapfold.memmory", "mapfold.memory"),
    ],
)
def test_misspelled_name_is_reported_in_site_files_and_in_code(write_site_file, caplog, misspelled_name, expected_name):
    write_site_file("core", {misspelled_name: "1"})
    validate_settings(build_job_configuration(Configuration(), Configuration()))
    validate_settings(Configuration({misspelled_name: "1"}))
    assert caplog.text.count(f"did you mean {expected_name}?") == 2


def render_includes(href, include_count=1):
    return "<configuration>" + f'<xi:include href="{href}"/>' * include_count + "</configuration>"


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no element found"),
        ("a=b", "not well-formed"),
        ("<project/>", "expected Hadoop's <configuration>"),
        ('<?xml version="1.0" encoding="nonsense"?><configuration/>', "unknown encoding"),
        ("<configuration>" * 100_000, "nested over 100"),
        ('<!DOCTYPE c [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><configuration>&b;</configuration>', "entities"),
        ('<!DOCTYPE c [<!ENTITY a SYSTEM "empty.xml">]><configuration>&a;</configuration>', "entities"),
        ('<!DOCTYPE c SYSTEM "empty.xml"><configuration>&a;</configuration>', "entities"),
        ("<configuration><property><name>a</name><value>b<i>c</i></value></property></configuration>", "only text"),
        (render_includes("site.xml"), "includes itself"),
        (render_includes("empty.xml", 1000), "1000 files"),
        (render_includes("http://127.0.0.1:1/a.xml"), "only local files"),
        (render_includes("."), "no file"),
        (" " * (17 << 20), "16 MiB"),
    ],
    ids=lambda text: text[:20].strip(),
)
def test_invalid_file_is_rejected_with_its_path(write_file, content, expected_message):
    write_file("<configuration/>", "empty.xml")
    with pytest.raises((ValueError, OSError), match=rf"\.xml.*{expected_message}"):
        Configuration().add_resource(write_file(content, "site.xml"))


@given(
    st.dictionaries(
        st.text(ascii_lowercase, min_size=1).map("app.{}".format), st.text("a<&>]\"' \t\r\né😀", min_size=1)
    )
)
def test_values_round_trip_through_an_xml_file(write_file, properties):
    conf = Configuration()
    conf.add_resource(write_file(render_xml(properties)))
    assert conf == properties


def test_truncated_file_is_rejected(write_file):
    document = render_xml({"a": "1", "b": "2"})
    for length in range(len(document)):
        with pytest.raises(ValueError, match=r"in\.txt:\d"):
            Configuration().add_resource(write_file(document[:length]))


@given(st.text("0189-+.,xfmskb ", max_size=24))
def test_parser_returns_a_value_or_reports_the_expected_syntax(text):
    for parser in (
        parsers.parse_integer,
        parsers.parse_float,
        parsers.parse_size,
        parsers.parse_duration,
        parsers.parse_ranges,
    ):
        try:
            parser(text)
        except ValueError as error:
            assert str(error).startswith("expected")


def test_the_command_shows_sources_and_no_secret(write_site_file, capsys, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "hunter2")
    secrets = {"fs.s3a.secret.key": "hunter2", "a.url": "postgresql://me:hunter2/@host/db", "a.b": "${env.DB_PASSWORD}"}
    secrets |= {"a.c": "x${fs.s3a.secret.key}", "a.opts": "-Dssl.keyStorePassword=hunter2"}
    path = write_site_file("core", {"io.sort.mb": 7, "io.sort.factor": 10, **secrets}, ["io.sort.mb"])
    main.main(["conf", "-Dmapfold.workers=3"])
    text_output = capsys.readouterr().out
    assert f"mapreduce.task.io.sort.mb = 7  [{path}:2; final]\n" in text_output
    assert f"mapreduce.task.io.sort.factor = 500  [default; ignored {path}:3: " in text_output
    assert "mapfold.workers = 3  [-D]\n" in text_output
    main.main(["conf", "--json", "a."])
    json_output = capsys.readouterr().out
    assert json.loads(json_output)["a.url"]["value"] == "postgresql://me:***@host/db"
    assert "hunter2" not in text_output + json_output
    with pytest.raises(ValueError, match=r"a.c='x\*\*\*' \(from .*core-site.xml:7\)"):
        build_job_configuration(Configuration(), Configuration()).get_int("a.c", 0)


@pytest.mark.parametrize("argv", [["conf"], ["sort", "in", "out"], ["grep", "in", "out", "a"]])
def test_missing_conf_file_prints_a_one_line_error(argv, capsys):
    with pytest.raises(SystemExit, match=r"[12]"):
        main.main([*argv, "-conf", "absent.xml"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent.xml does not exist" in line


@pytest.mark.slow
def test_grep_accepts_a_conf_file_and_still_writes_one_sorted_part_file(
    write_site_file, write_file, tmp_path, inline_backend
):
    write_file(render_xml({"mapreduce.job.reduces": 3, settings.SEPARATOR.name: "="}), "job.xml")
    main.main(["grep", "-conf", "job.xml", str(write_file("a b b")), "out", r"\w"])
    assert read_parts(tmp_path / "out") == {"part-r-00000": b"2=b\n1=a\n"}


def test_the_reference_page_is_current_and_complete():
    page = generate_docs.render_settings_page()
    assert all(page.count(f"\n| `{name}` |") == 1 for name in settings.DECLARED)
    assert (ROOT_DIRECTORY / "docs/reference/settings.md").read_text("utf-8") == page, generate_docs.__doc__


@pytest.mark.parametrize(
    "value",
    [
        "jdbc:oracle:thin:scott/HUNTER@db",
        "Authorization: Basic HUNTER",
        "Bearer HUNTER",
        '{"password": "HUNTER"}',
        "X-Api-Key: HUNTER",
    ],
)
def test_secrets_in_headers_and_oracle_urls_are_masked(value):
    assert "HUNTER" not in Configuration({"app.x": value}).get_masked("app.x")


@pytest.mark.parametrize("option", ["fs.s3a.secret.key:HUNTER", "fs.s3a.secret.key HUNTER=="])
def test_a_mistyped_option_is_not_echoed(option, capsys):
    with pytest.raises(SystemExit):
        mapfold.argument_parser().parse_args(["-D", option])
    assert "not 'fs.s3a.secret.key...'" in capsys.readouterr().err


@pytest.mark.parametrize("output", ["jdbc:postgresql://h/db?password=HUNTER", "jdbc:sqlite:a.db", "s3:/b/o", "gs:/b"])
def test_mistyped_url_is_not_treated_as_a_local_directory(output, inline_backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="a path cannot start with") as error_info:
        Job().run(mapfold.Input(pairs=[(1, 2)]), output)
    assert "HUNTER" not in str(error_info.value)


def test_escapes_and_unknown_elements_log_warnings(tmp_path, caplog):
    path = tmp_path / "a.xml"
    path.write_text(
        "<configuration><property><name>a</name><valeu>1</valeu><description/></property>"
        "<propery><name>b</name></propery></configuration>"
    )
    conf = Configuration({settings.SEPARATOR.name: r"\t", settings.DELIMITER.name: "\n"})
    conf.add_resource(path)
    validate_settings(conf)
    for fragment, message in zip(["<valeu>", "<propery>", r"$'\t'"], caplog.messages, strict=True):
        assert fragment in message
