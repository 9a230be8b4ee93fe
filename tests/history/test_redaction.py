"""No fragment of a secret appears in a message or the history, even in truncated, escaped or wrapped text."""

import base64
import html
import json
import pprint
import random
import reprlib
import shlex
import string
import textwrap
from urllib.parse import quote_plus

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT
from mapfold import Configuration, Input, Job, JobFailed
from mapfold.cli import conf
from mapfold.cli.job import command
from mapfold.errors import truncated_repr
from mapfold.history.redaction import SecretRedactor
from mapfold.history.store import HistoryStore
from mapfold.scheduler import events
from mapfold.task.error_report import make_failure

TOKEN = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=60))
PASSWORD = "Xq7é'r2\"K\\w9 &<z4/Jv+8"


def find_leaked_fragments(secret, text, length=4):
    fragments = (secret[offset : offset + length] for offset in range(len(secret) - length + 1))
    return [fragment for fragment in fragments if fragment in text]


def create_redactor(**settings):
    return SecretRedactor([Configuration(settings)])


def format_int_error(text):
    with pytest.raises(ValueError) as exc_info:
        int(text)
    return str(exc_info.value)


@pytest.mark.parametrize("secret", [TOKEN, "correct horse battery staple"])
@pytest.mark.parametrize(
    "truncate_text", [truncated_repr, reprlib.repr, format_int_error, lambda text: truncated_repr(text.encode())]
)
def test_a_secret_is_masked_at_any_truncation_offset(secret, truncate_text):
    redactor = create_redactor(password=secret)
    for padding_length in range(200):
        padding = "#" * padding_length
        for text in padding + secret + "#" * 400, "#" * 400 + secret + padding:
            assert find_leaked_fragments(secret, redactor.redact_text(truncate_text(text)), 5) == []


def test_a_wrapped_secret_is_masked_line_by_line():
    redactor = create_redactor(password=TOKEN)
    for width in range(20, 70):
        lines = textwrap.wrap(f"the key is {TOKEN}", width)
        assert find_leaked_fragments(TOKEN, "\n".join(map(redactor.redact_text, lines)), 6) == []


@pytest.mark.parametrize("escape_text", [repr, ascii, json.dumps, quote_plus, html.escape, pprint.pformat, shlex.quote])
def test_an_escaped_secret_is_masked(escape_text):
    assert create_redactor(password=PASSWORD).redact_text(escape_text(PASSWORD)).strip("'\"") == "***"


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_a_secret_is_masked_in_base64(user):
    encoded_credentials = base64.b64encode(f"{user}:{TOKEN}".encode()).decode()
    assert len(create_redactor(password=TOKEN).redact_text(encoded_credentials).replace("***", "")) <= 12


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bearer {}",
        "Cookie: theme=dark; session={}",
        "https://{}@git.invalid/repository",
        "https://{}:x-oauth-basic@git.invalid/repository",
        "https://host.invalid/file?sv=1&sig={}&se=2",
        "jdbc:oracle:thin:scott/{}@db",
        '{{"api_key": "{}"}}',
        "-Dssl.keyStorePassword={} -Xmx1g",
    ],
)
def test_settings_and_messages_share_their_patterns(template, capsys):
    value = template.format(TOKEN)
    assert create_redactor(option=value).redact_text(f"sent {TOKEN}.") == "sent ***."
    conf.main(["-D", f"app.option={value}", "-D", f"app.copy={TOKEN}", "app."])
    assert find_leaked_fragments(TOKEN, capsys.readouterr().out) == []
    # The redactor does not know a secret that occurs only in the data.
    texts = [
        truncated_repr(" " * 120 + value + " " * 400),
        make_failure(ValueError(" " * 9960 + value + " " * 20_000)).error,
    ]
    assert find_leaked_fragments(TOKEN, create_redactor().redact_text("\n".join(texts))) == []


@pytest.mark.parametrize(
    "text",
    [
        "connect(password=password, api_key=os.environ['KEY'])",
        "{'token': 'covid-19', 'order_key': '2024-01-01T00:00:00.000001'}",
        "the bearer of postgresql://reporting@db/x",
        "/tmp/no-such-directory/input.txt",
    ],
    ids=["code", "record", "url", "path"],  # pytest exports the id, and the redactor reads the environment.
)
def test_ordinary_text_is_unchanged(text):
    assert (
        create_redactor(password="password123", credentials="/tmp/no-such-directory/key.json").redact_text(text) == text
    )


def test_a_new_event_field_is_redacted_by_default():
    class ExtendedEvent(events.JobCommitted, frozen=True):
        details: dict[str, list[tuple[str, int]]]

    redacted_event = create_redactor(password=TOKEN).redact_event(ExtendedEvent({TOKEN: [(f"a {TOKEN}", 1)]}))
    assert redacted_event == ExtendedEvent({"***": [("a ***", 1)]})


@pytest.mark.slow
def test_a_failed_job_leaves_no_fragment_in_its_error_history_or_report(inline_backend, tmp_path, capsys):
    def emit_token(index, value):
        token = mapfold.context().conf["app.header"].split()[-1]
        yield "#" * 120 + token + "#" * 400, "#" * 170 + token

    def parse_values(key, values):
        yield key, sum(map(int, values))

    job = Job(mapper=emit_token, reducer=parse_values, conf=SINGLE_ATTEMPT | {"app.header": f"Bearer {TOKEN}"})
    with pytest.raises(JobFailed, match=r"#\*\*\*") as run_failure:
        job.run(Input(values=[1]))
    with pytest.raises(JobFailed, match=r"#\*\*\*") as check_failure:
        job.check(Input(values=[1]))
    command.main(["report", "-o", str(tmp_path / "report.html")])
    command.main(["status", "--json"])
    texts = [str(run_failure.value), str(check_failure.value), *capsys.readouterr()]
    texts += [
        path.read_text() for path in [tmp_path / "report.html", *HistoryStore.from_conf({}).directory.glob("job_*")]
    ]
    assert find_leaked_fragments(TOKEN, "\n".join(texts), 5) == []


def test_a_rejected_job_does_not_show_a_secret(inline_backend, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"\*\*\*\.txt") as exc_info:
        Job(conf={"app.password": TOKEN}).run(tmp_path / f"{TOKEN}.txt")
    assert find_leaked_fragments(TOKEN, str(exc_info.value)) == []
