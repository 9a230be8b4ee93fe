"""Requests to a real S3 server, through a loopback proxy that injects faults. Run under `tests/infra/servers.py`."""

import os
import threading
import uuid
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from commit_assertions import read_tree
from helpers import tokenize_line
from mapfold import Input, Job, JobFailed
from mapfold.cli.job.control import clean_runs
from mapfold.fs import s3_retries
from mapfold.fs.listing import list_inputs
from mapfold.fs.registry import get_file_system
from mapfold.history.store import HistoryStore

pytestmark = pytest.mark.servers


class FaultInjectingProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward_request(self):
        body = self.read_body()
        self.server.requests.append((self.command, self.path, self.headers))
        fault = self.server.select_fault(self.command, self.path)
        bucket_region = self.server.bucket_region
        if bucket_region and f"/{bucket_region}/s3/" not in self.headers["Authorization"]:
            status = 301
            content = b"<Error><Code>PermanentRedirect</Code><Message>injected</Message></Error>"
            headers = [("Content-Length", str(len(content))), ("x-amz-bucket-region", bucket_region)]
        elif self.command == "HEAD" and self.path == self.server.empty_object_path:
            status = 200
            content = b""
            headers = [("Content-Length", "0")]
        elif fault:
            status, error_code = fault
            content = f"<Error><Code>{error_code}</Code><Message>injected</Message></Error>".encode()
            headers = [("Content-Length", str(len(content)))]
        else:
            with closing(HTTPConnection(urlsplit(os.environ["MAPFOLD_TEST_S3"]).netloc)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                status = response.status
                content = self.server.rewrite_response(response.read())
                headers = [header for header in response.getheaders() if header[0] != "Transfer-Encoding"]
                if response.chunked:
                    headers.append(("Content-Length", str(len(content))))
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while True:
            size_line = self.rfile.readline()
            chunk_size = int(size_line, 16)
            body += size_line + self.rfile.read(chunk_size + 2)
            if not chunk_size:
                return body

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request


@pytest.fixture
def proxy(monkeypatch):
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["MAPFOLD_TEST_S3"]
    # Arrow's own retries sleep for seconds, and would absorb the injected faults.
    monkeypatch.setattr("mapfold.fs.s3._REQUEST_ATTEMPTS", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultInjectingProxyHandler) as server:
        server.requests = []
        server.empty_object_path = None
        server.bucket_region = None
        server.rewrite_response = lambda content: content
        server.select_fault = lambda method, path: None
        server.conf = {"fs.s3a.endpoint": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def delays_s(monkeypatch):
    """Record the backoff delays instead of sleeping."""
    recorded_delays_s = []
    monkeypatch.setattr(s3_retries, "sleep", recorded_delays_s.append)
    return recorded_delays_s


@pytest.fixture
def root_url():
    return f"s3://mapfold/{uuid.uuid4().hex}"


def test_overwrite_succeeds_after_30_seconds_of_throttling(inline_backend, proxy, delays_s, root_url, write_file):
    job = Job(mapper=tokenize_line, conf=proxy.conf)
    job.run(write_file("old"), f"{root_url}/out")

    def throttle_parts(method, path):
        if method == "PUT" and "/out/part" in path and sum(delays_s) < 30:
            return 503, "SlowDown"
        return None

    proxy.select_fault = throttle_parts
    job.run(write_file("new"), f"{root_url}/out", overwrite=True)
    assert read_tree(root_url) == {"out/_SUCCESS": b"", "out/part-r-00000": b"new\t1\n"}
    assert 6 <= len(delays_s) <= 11


def test_the_old_output_is_restored_when_throttling_exceeds_the_retry_limit(
    inline_backend, proxy, delays_s, root_url, write_file
):
    job = Job(mapper=tokenize_line, conf=proxy.conf | {"fs.s3a.retry.throttle.limit": 4})
    job.run(write_file("old"), f"{root_url}/out")

    def throttle_commit_and_start_of_rollback(method, path):
        if method == "PUT" and "/out/part" in path and len(delays_s) < 7:
            return 503, "SlowDown"
        return None

    proxy.select_fault = throttle_commit_and_start_of_rollback
    with pytest.raises(JobFailed, match="SLOW_DOWN"):
        job.run(write_file("new"), f"{root_url}/out", overwrite=True)
    assert read_tree(f"{root_url}/out") == {"_SUCCESS": b"", "part-r-00000": b"old\t1\n"}


@pytest.mark.parametrize("run_type", ["resumable", "in-memory input", "no history"])
def test_the_next_run_restores_the_old_output_after_a_failed_rollback(
    inline_backend, proxy, delays_s, root_url, write_file, run_type
):
    conf = proxy.conf | {"fs.s3a.retry.throttle.limit": 0}
    if run_type == "no history":
        conf["mapreduce.jobhistory.done-dir"] = str(write_file("", "regular-file") / "history")
    job = Job(mapper=tokenize_line, conf=conf)
    job.run(write_file("old"), f"{root_url}/out")
    proxy.select_fault = lambda method, path: (503, "SlowDown") if method == "PUT" and "/out/part" in path else None
    with pytest.raises(JobFailed, match="SLOW_DOWN"):
        job.run(
            Input(values=["new"]) if run_type == "in-memory input" else write_file("new"),
            f"{root_url}/out",
            overwrite=True,
        )
    with suppress(OSError):  # A second failed rollback must not discard the record either.
        list(clean_runs(HistoryStore.from_conf(conf), conf, None))
    assert read_tree(f"{root_url}/out").get("part-r-00000") is None
    proxy.select_fault = lambda method, path: None
    with pytest.raises(FileExistsError):
        job.run(write_file("new"), f"{root_url}/out")
    assert read_tree(f"{root_url}/out") == {"_SUCCESS": b"", "part-r-00000": b"old\t1\n"}


@pytest.mark.parametrize("fault", [(503, "SlowDown"), (500, "InternalError")])
def test_every_operation_is_retried(inline_backend, proxy, delays_s, root_url, write_file, fault):
    get_file_system(root_url, {}).upload(write_file("a"), f"{root_url}/in/a.txt")
    request_counts = Counter()

    def fail_first_request(method, path):
        request_counts[method, path] += 1
        return fault if request_counts[method, path] == 1 else None

    proxy.select_fault = fail_first_request
    Job(mapper=tokenize_line, conf=proxy.conf | {"mapreduce.map.maxattempts": 1}).run(
        f"{root_url}/in", f"{root_url}/out"
    )
    assert read_tree(root_url) == {"in/a.txt": b"a", "out/_SUCCESS": b"", "out/part-r-00000": b"a\t1\n"}
    assert {method for method, _ in request_counts} == {"GET", "HEAD", "PUT", "POST", "DELETE"}


@pytest.fixture
def shadowed_file_url(proxy, root_url, write_file):
    """Return the URL of the object `in/a.txt`. Through the proxy, an empty object `in` exists too.

    Amazon S3 allows both keys, unlike the test server. So the stored key is `IN`, which the proxy renames in listings.
    """
    file_system = get_file_system(root_url, {})
    file_system.upload(write_file("a\n"), f"{root_url}/in/a.txt")
    file_system.create_empty(f"{root_url}/IN")
    proxy.empty_object_path = f"{root_url.removeprefix('s3:/')}/in"
    proxy.rewrite_response = lambda content: content.replace(b"/IN</Key>", b"/in</Key>")
    return f"{root_url}/in/a.txt"


@pytest.mark.parametrize("pattern", ["in", "in/", "i?", "{in,missing}", "in/*", "*/*", "**", ""])
def test_empty_object_named_like_a_prefix_is_listed_as_the_directory(proxy, root_url, shadowed_file_url, pattern):
    conf = proxy.conf | {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}
    assert list_inputs([f"{root_url}/{pattern}"], conf) == [(shadowed_file_url, 2)]


def test_job_reads_the_prefix_shadowed_by_an_empty_object(inline_backend, proxy, root_url, shadowed_file_url):
    assert list(Job(conf=proxy.conf).run(f"{root_url}/in").read()) == [(0, "a")]


@pytest.mark.parametrize("listing_fault", [None, (403, "AccessDenied")])
def test_empty_object_without_visible_children_is_an_empty_file(proxy, root_url, listing_fault):
    get_file_system(root_url, {}).create_empty(f"{root_url}/in")
    proxy.select_fault = lambda method, path: listing_fault if "list-type" in path else None
    assert list_inputs([f"{root_url}/in"], proxy.conf) == [(f"{root_url}/in", 0)]


def test_access_denied_is_not_retried(proxy, delays_s, root_url):
    proxy.select_fault = lambda method, path: (403, "AccessDenied")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        get_file_system(root_url, proxy.conf).create_empty(f"{root_url}/a")
    assert delays_s == []


def test_published_objects_have_the_canned_acl(inline_backend, proxy, root_url, write_file):
    conf = proxy.conf | {"fs.s3a.acl.default": "BucketOwnerFullControl"}
    Job(mapper=tokenize_line, conf=conf).run(write_file("a"), f"{root_url}/out")
    acls = {
        path.rpartition("/out/")[2]: headers["x-amz-acl"] for method, path, headers in proxy.requests if method == "PUT"
    }
    assert acls["part-r-00000"] == acls["_SUCCESS"] == "bucket-owner-full-control"
    assert read_tree(root_url) == {"out/_SUCCESS": b"", "out/part-r-00000": b"a\t1\n"}


def test_requests_use_the_configured_proxy(proxy, root_url, monkeypatch):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    conf = {"fs.s3a.proxy.host": "127.0.0.1", "fs.s3a.proxy.port": str(proxy.server_port)}
    get_file_system(root_url, conf).create_empty(f"{root_url}/a")
    assert [method for method, _, _ in proxy.requests] == ["PUT"]
    assert read_tree(root_url) == {"a": b""}


@pytest.mark.parametrize("first_operation", ["stat", "list_directory", "create_empty", "delete_file"])
def test_a_bucket_in_another_region_is_followed_there(proxy, root_url, first_operation, inline_backend, monkeypatch):
    monkeypatch.setattr("mapfold.fs.s3._regions_by_bucket", {})
    get_file_system(root_url, {}).create_empty(f"{root_url}/in/a")
    proxy.bucket_region = "eu-west-1"
    conf = proxy.conf | {"fs.s3a.endpoint.region": "us-east-1"}
    path = f"{root_url}/in" if first_operation == "list_directory" else f"{root_url}/b"
    getattr(get_file_system(root_url, conf), first_operation)(path)
    proxy.requests.clear()
    Job(conf=conf).run(f"{root_url}/in", f"{root_url}/out")
    assert "out/_SUCCESS" in read_tree(root_url)
    assert all("/eu-west-1/s3/" in headers["Authorization"] for _, _, headers in proxy.requests)


def test_emr_directory_markers_are_not_inputs(root_url):
    file_system = get_file_system(root_url, {})
    for name in "day=1/a", "day=1_$folder$", "day=2_$folder$":
        file_system.create_empty(f"{root_url}/{name}")
    conf = {"mapreduce.input.fileinputformat.input.dir.recursive": "true"}
    for pattern in root_url, f"{root_url}/day=*":
        assert [path for path, _ in list_inputs([pattern], conf)] == [f"{root_url}/day=1/a"]
