"""URLs that were written for JDBC or for other tools work, and an option for TLS is never ignored."""

import pytest

from databases import DatabaseClient
from mapfold import Configuration, DBInputFormat
from mapfold.formats.sql.database import SqlDatabase

pytestmark = pytest.mark.usefixtures("inline_backend")
pytest_plugins = ["databases"]


def read_value(url, expression):
    input_format = DBInputFormat(query=f"SELECT {expression} AS v")
    conf = Configuration()
    [split] = input_format.splits([url], conf)
    [(_, row)] = input_format.reader(split, conf)
    split.release()
    return row["v"]


def format_jdbc_url(db: DatabaseClient, scheme, options):
    url = db.engine.url
    return f"jdbc:{scheme}://{url.host}:{url.port}/{url.database}?user={url.username}&password={url.password}&{options}"


@pytest.mark.servers
def test_postgresql_accepts_its_short_scheme_and_jdbc_options(postgres):
    assert read_value(postgres.url.replace("postgresql+psycopg", "postgres"), "1") == 1
    postgres('CREATE SCHEMA "my sales"')
    options = 'ssl=false&currentSchema="my sales",public&ApplicationName=nightly&connectTimeout=9&prepareThreshold=0'
    postgres.url = format_jdbc_url(postgres, "postgresql", f"{options}&targetServerType=master&socketTimeout=30")
    assert read_value(postgres.url, "current_setting('application_name')") == "nightly"
    assert list(postgres.write_pairs([("a", 1)]).read()) == postgres('SELECT * FROM "my sales".t') == [("a", 1)]
    for option in "ssl=true", "ssl":
        with pytest.raises(OSError, match="SSL was required"):
            read_value(format_jdbc_url(postgres, "postgresql", option), "1")


@pytest.mark.servers
@pytest.mark.parametrize("scheme", ["mysql", "mariadb"])
def test_mysql_accepts_jdbc_options(mariadb, scheme):
    options = "useSSL=false&serverTimezone=UTC&useUnicode=true&characterEncoding=latin1&allowPublicKeyRetrieval=true"
    url = format_jdbc_url(mariadb, scheme, f"{options}&connectTimeout=9000&sessionVariables=wait_timeout=77")
    assert read_value(url, "concat('😀', @@wait_timeout)") == "😀77"
    mariadb.url = url
    assert list(mariadb.write_pairs([("😀", 1)], append=True).read()) == [("😀", 1)]
    for option in "useSSL=true", "sslMode=REQUIRED", "sslMode=VERIFY_IDENTITY":
        with pytest.raises(OSError, match="SSL is required"):
            read_value(format_jdbc_url(mariadb, scheme, option), "1")
    with pytest.raises(ValueError, match="noSuchOption"):
        read_value(format_jdbc_url(mariadb, scheme, "noSuchOption=1"), "1")


@pytest.mark.parametrize(
    ("options", "expected_mode"),
    [("ssl=true", "verify-full"), ("ssl=true&sslmode=require", "require"), ("ssl=false", None)],
)
def test_ssl_verifies_the_server_unless_sslmode_is_set(options, expected_mode):
    assert (
        SqlDatabase.from_location(f"jdbc:postgresql://127.0.0.1/shop?{options}", {}).url.query.get("sslmode")
        == expected_mode
    )
