"""Each example, run as its command, matches a computation without Mapfold."""

import csv
import gzip
import json
import random
import runpy
import subprocess
import sys
import zlib
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pytest

from hadoop_jars import get_classpath
from repository_paths import ROOT_DIRECTORY

EXAMPLES = ROOT_DIRECTORY / "examples"
SMALL_SPLITS = "-Dmapreduce.input.fileinputformat.split.maxsize=8000"


@pytest.fixture
def run_example(inline_backend, monkeypatch, tmp_path):
    """Run a script in tmp_path, and return the bytes of its parts in order."""
    monkeypatch.chdir(tmp_path)

    def run_script(name, *args, output_path="out", options=(SMALL_SPLITS,)):
        monkeypatch.setattr(sys, "argv", [name, "-Dmapfold.quiet=true", *options, *map(str, args), output_path])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return b"".join(part.read_bytes() for part in sorted(Path(output_path).glob("part-*")))

    return run_script


@pytest.fixture
def rng():
    return random.Random(7)


def format_lines(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def parse_fields(output):
    return [line.split("\t") for line in output.decode().splitlines()]


def run_query(sql):
    with duckdb.connect() as database:
        return database.sql(sql).fetchall()


@pytest.mark.slow
def test_the_index_lists_each_document_of_each_word(run_example, write_file, rng):
    vocabulary = ["Ebb", "tide", "marée", "海", *(f"w{index}" for index in range(200))]
    documents = {f"d{index}": rng.choices(vocabulary, k=12) for index in range(300)}
    output = run_example(
        "inverted_index", write_file(format_lines((name, ", ".join(words)) for name, words in documents.items()))
    )
    expected = [
        (word.lower(), sorted(name for name in documents if word in documents[name]))
        for word in sorted(vocabulary, key=str.lower)
    ]
    assert [(word, json.loads(names)) for word, names in parse_fields(output)] == expected


def test_index_does_not_split_words_at_combining_marks(run_example, write_file):
    output = run_example("inverted_index", write_file("a\tहिन्दी, cafe\u0301\nb\tcaf\xe9\n"))
    assert parse_fields(output) == [["caf\xe9", '["a", "b"]'], ["हिन्दी", '["a"]']]


@pytest.fixture
def shop_tables(write_file, rng):
    """Write tables in which some customers have no order, and some orders no customer."""
    customers = (f'c{index},"Lé, ""{index}""",{rng.choice(["NO", "CH", ""])}\n' for index in range(80))
    write_file("customer,name,country\n" + "".join(customers), "customers.csv")
    orders = (
        f"{index},c{rng.randrange(10, 90)},{rng.choice([2025, 2026])}-{rng.randint(1, 12):02}-07,"
        f"{rng.randrange(999) / 4}\n"
        for index in range(600)
    )
    write_file("order,customer,date,amount\n" + "".join(orders), "orders.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["join"], ["reduce_side_join"], ["broadcast_join", "--customers"]], ids=lambda command: command[0]
)
def test_join_matches_sql(run_example, shop_tables, command):
    header = ["customer", "name", "country", "order", "date", "amount"]
    rows = csv.reader(run_example(*command, "customers.csv", "orders.csv").decode().splitlines())
    expected = run_query("""select customer, name, coalesce(country, ''), "order", date, amount
        from read_csv('customers.csv', all_varchar=true) c
        join read_csv('orders.csv', all_varchar=true) o using (customer)""")
    assert 400 < len(expected) < 600
    assert Counter(tuple(row) for row in rows if row != header) == Counter(expected)


def test_broadcast_join_rejects_malformed_customers(run_example, shop_tables, write_file, capsys):
    write_file("customer,name,country\nc1,Smith, Ann,NO\n", "customers.csv")
    with pytest.raises(SystemExit):
        run_example("broadcast_join", "--customers", "customers.csv", "orders.csv")
    message = capsys.readouterr().err
    assert "customers.csv" in message and "4 field(s)" in message


@pytest.mark.slow
def test_partitioned_parquet_reads_back_as_the_table(run_example, shop_tables):
    run_example("csv_to_parquet", "orders.csv")
    actual_rows = run_query("""select "order", customer, date, amount, year, month
        from read_parquet('out/*/*/*.parquet', hive_partitioning=true) order by 1""")
    assert actual_rows == run_query("select *, year(date), month(date) from 'orders.csv' order by 1")
    assert len(list(Path("out").glob("year=*/month=*/*"))) == 24


@pytest.mark.slow
def test_sessions_match_a_window_query(run_example, write_file, rng):
    page_views = [(f"u{rng.randrange(20)}", 900 * time, f"/{time % 7}", rng.randrange(99)) for time in range(-50, 900)]
    page_views += [("edge", 0, "/a", 1), ("edge", 1800, "/b", 2), ("edge", 3601, "/c", 4)]
    output = run_example("sessions", write_file(format_lines(rng.sample(page_views, len(page_views)))))
    expected = run_query("""
        with log as (from read_csv('in.txt', header=false, names=['u', 't', 'p', 'b'])),
            marked as (select *, coalesce(t - lag(t) over (partition by u order by t) > 1800, true) as starts from log),
            numbered as (select *, sum(starts::int) over (partition by u order by t) n from marked)
        select u, min(t), max(t), arg_min(p, t), count(*), sum(b) from numbered group by u, n order by 1, 2""")
    assert [tuple(json.loads(line).values()) for line in output.splitlines()] == expected


def test_the_top_posts_match_a_ranking_query(run_example, write_file, rng):
    for name in "ab":
        posts = (
            {"forum": f"f{rng.randrange(9)}", "score": rng.randint(-5, 20), "title": f"é{index}"}
            for index in range(400)
        )
        write_file(gzip.compress("\n".join(map(json.dumps, posts)).encode()), f"posts/{name}.jsonl.gz")
    output = run_example("top_n", "--top", 3, "posts")
    expected = run_query("""from read_json('posts/*.gz')
        qualify row_number() over (partition by forum order by score desc, title desc) <= 3
        order by forum, score desc, title desc""")
    assert [tuple(json.loads(line).values()) for line in output.splitlines()] == expected


@pytest.mark.slow
def test_ranks_match_the_stationary_distribution(run_example, write_file, rng):
    links = [(rng.randrange(22), int(25 * rng.random() ** 2)) for _ in range(150)] + [(0, index) for index in range(25)]
    ranks = {
        int(page): float(rank) for page, rank in parse_fields(run_example("pagerank", write_file(format_lines(links))))
    }
    adjacency_matrix = np.zeros((25, 25))
    adjacency_matrix[tuple(zip(*links, strict=True))] = 1
    adjacency_matrix[~adjacency_matrix.any(axis=1)] = 1  # A dangling page links to every page.
    transition_matrix = 0.85 * adjacency_matrix / adjacency_matrix.sum(axis=1, keepdims=True) + 0.15 / 25
    stationary_distribution = np.linalg.matrix_power(transition_matrix, 500)[0]
    assert [ranks[page] / sum(ranks.values()) for page in range(25)] == pytest.approx(
        stationary_distribution, rel=0.005
    )


@pytest.mark.slow
def test_a_blank_line_or_a_missing_target_creates_no_page(run_example, write_file):
    assert [page for page, _ in parse_fields(run_example("pagerank", write_file("a\tb\n\nc\n")))] == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["a b", "a\tb\t1"])
def test_malformed_link_is_rejected(run_example, write_file, capsys, line):
    with pytest.raises(SystemExit):
        run_example("pagerank", write_file(line))
    assert "with a tab between them" in capsys.readouterr().err


@pytest.fixture
def drop_near_duplicates(run_example, write_file):
    """Run the example on (id, text) pairs, and return those that it keeps."""

    def run_on_documents(documents):
        path = write_file("".join(json.dumps({"id": name, "text": text}) + "\n" for name, text in documents))
        return [list(json.loads(line).values()) for line in run_example("near_duplicates", path).splitlines()]

    return run_on_documents


@pytest.mark.slow
def test_documents_with_no_text_are_not_duplicates_of_each_other(drop_near_duplicates):
    assert drop_near_duplicates([("b", ""), ("a", "")]) == [["a", ""], ["b", ""]]


@pytest.mark.slow
def test_duplicate_document_id_is_rejected(drop_near_duplicates, capsys):
    with pytest.raises(SystemExit):
        drop_near_duplicates([("a", "one two three")] * 2)
    assert "2 documents have the id 'a'" in capsys.readouterr().err


@pytest.mark.slow
def test_a_chain_of_near_duplicates_is_one_cluster_although_its_ends_differ(drop_near_duplicates):
    documents = [[start, " ".join(f"w{index}" for index in range(start, start + 100))] for start in range(0, 60, 3)]
    assert drop_near_duplicates(reversed(documents)) == documents[:1]


@pytest.mark.slow
def test_kmeans_ends_at_centers_that_are_the_means_of_their_nearest_points(run_example, write_file, rng):
    points = np.array([[rng.gauss(center, 1), rng.gauss(-center, 1)] for center in [0, 10, 30] * 60])
    rows = parse_fields(run_example("kmeans", "--clusters", 3, write_file(format_lines(points))))
    centers = np.array([json.loads(center) for center, _ in rows])
    assignments = np.linalg.norm(points[:, None] - centers, axis=2).argmin(axis=1)
    assert [int(size) for _, size in rows] == np.bincount(assignments).tolist() and len(rows) == 3
    assert centers == pytest.approx(np.array([points[assignments == index].mean(axis=0) for index in range(3)]))


@pytest.mark.slow
def test_near_duplicates_match_an_all_pairs_comparison(drop_near_duplicates, rng):
    documents = [[f"w{rng.randrange(999)}" for _ in range(100)] for _ in range(30)] + [["short"], ["Short"], []]
    for original_document in rng.choices(documents[:30], k=20):
        document_copy = list(original_document)
        changed_word_count = rng.choice([1, 40])
        document_copy[:changed_word_count] = (f"x{rng.random()}" for _ in range(changed_word_count))
        documents.append(document_copy)
    rng.shuffle(documents)
    lowercase_documents = [[word.lower() for word in words] for words in documents]
    shingle_sets = [
        set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)} for words in lowercase_documents
    ]
    rows = [[f"d{index:02}", " ".join(words)] for index, words in enumerate(documents)]
    expected = [
        rows[index]
        for index, shingles in enumerate(shingle_sets)
        if all(
            len(shingles & other_shingles) < 0.7 * len(shingles | other_shingles)
            for other_shingles in shingle_sets[:index]
        )
    ]
    assert 33 < len(expected) < len(rows) - 5
    assert drop_near_duplicates(reversed(rows)) == expected


def split_records(data):
    return [data[offset : offset + 100] for offset in range(0, len(data), 100)]


@pytest.mark.slow
def test_terasort_sorts_teragen_output_and_teravalidate_computes_its_checksum(run_example):
    generated_records = split_records(run_example("teragen", 500, output_path="generated"))
    assert generated_records[0][:10] == b"JimGrayRIP" and [
        int(record[12:44], 16) for record in generated_records
    ] == list(range(500))
    assert split_records(run_example("terasort", "generated", output_path="sorted")) == sorted(generated_records)
    assert run_example("teravalidate", "sorted") == b"checksum\t%x\n" % sum(map(zlib.crc32, generated_records))


@pytest.mark.parametrize("keys_by_file", [[[1, 3, 2]], [[1, 3], [], [2]], [[*range(1, 81), *range(79, 159)]]])
def test_teravalidate_rejects_unsorted_keys_in_a_split_and_between_files_or_splits(
    run_example, write_file, keys_by_file, capsys
):
    for file_index, keys in enumerate(keys_by_file):
        write_file(b"".join(key.to_bytes(10) + bytes(90) for key in keys), f"in/part-{file_index}")
    with pytest.raises(SystemExit, match="1"):
        run_example("teravalidate", "in")
    assert "not sorted" in capsys.readouterr().err and not Path("out").exists()


@pytest.mark.hadoop
def test_hadoop_generates_the_same_records_and_validates_the_terasort_output(run_example):
    def run_hadoop(program, input_path, output_path):
        argv = [
            "java",
            "-cp",
            get_classpath(),
            f"org.apache.hadoop.examples.terasort.{program}",
            input_path,
            output_path,
        ]
        subprocess.run(argv, check=True, capture_output=True)
        return b"".join(part.read_bytes() for part in sorted(Path(output_path).glob("part-*")))

    row_count = "260000"  # A second map must skip ahead in the random sequence.
    is_equal = run_example("teragen", row_count, output_path="generated", options=()) == run_hadoop(
        "TeraGen", row_count, "hadoop_generated"
    )
    assert is_equal
    run_example("terasort", "generated", output_path="sorted", options=["-Dmapfold.workers=2"])
    assert len(list(Path("sorted").glob("part-*"))) > 1
    report = run_hadoop("TeraValidate", "sorted", "report")
    assert b"error" not in report and report == run_example("teravalidate", "sorted", options=())
    unsorted_report = run_hadoop("TeraValidate", "generated/part-m-00001", "unsorted_report")
    assert b"misorder" in unsorted_report


@pytest.mark.slow
@pytest.mark.parametrize("name", ["inverted_index", "sessions"])
def test_blank_lines_a_byte_order_mark_and_crlf_do_not_change_the_output(run_example, name):
    rows = ["ann\t100\t/\t10", "bo\t160\t/news\t20"]
    Path("plain.txt").write_bytes("\n".join(rows).encode())
    Path("bom_crlf.txt").write_bytes("\r\n".join([rows[0], "", rows[1], "", ""]).encode("utf-8-sig"))
    assert run_example(name, "bom_crlf.txt") == run_example(name, "plain.txt", output_path="plain") != b""
