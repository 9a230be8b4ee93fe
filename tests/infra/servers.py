"""Run a command with private PostgreSQL, MariaDB and S3 servers on loopback, and stop them when it ends.

    python tests/infra/servers.py pytest -m servers

The command finds them in MAPFOLD_TEST_POSTGRES and MAPFOLD_TEST_MARIADB (SQLAlchemy URLs) and MAPFOLD_TEST_S3 (an
endpoint with an empty bucket, `mapfold`; the keys are in the AWS_ variables). A missing server is installed first:
PostgreSQL and MariaDB with apt-get, and SeaweedFS with micromamba, under ~/.cache/mapfold.
"""

import argparse
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.1"
BUCKET = "mapfold"
ACCESS_KEY = "dummy-access-key"
SECRET_KEY = "dummy-secret-key"
START_TIMEOUT_S = 120


def find_free_ports(port_count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(port_count)]


def wait_for_server(is_ready, server, log_path):
    """Poll `is_ready`. If the process `server` exits or times out first, exit with the tail of `log_path`."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_ready():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"the server in {log_path.parent} did not start:\n{log_path.read_text()[-4000:]}")
        time.sleep(0.1)


@contextmanager
def run_server(argv, directory, is_ready, stop_signal, **options):
    """Run `argv` in `directory`, and wait for `is_ready`. On exit, send the server `stop_signal`."""
    with open(directory / "log", "wb") as log:
        # In a new session the server does not receive Ctrl-C, so the command exits first.
        server = subprocess.Popen(argv, cwd=directory, stdout=log, stderr=log, start_new_session=True, **options)
    try:
        wait_for_server(is_ready, server, directory / "log")
        yield
    finally:
        server.send_signal(stop_signal)
        server.wait()


def install_debian_package(package_name):
    apt_command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if os.geteuid() != 0:
        apt_command.insert(0, "sudo")
    subprocess.run([*apt_command, "update"], check=True)
    subprocess.run([*apt_command, "install", "-y", package_name], check=True)


def find_postgres_bin_directory():
    def find_initdb():
        return shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)

    if not find_initdb():
        install_debian_package("postgresql")
    return Path(find_initdb()).resolve().parent


@contextmanager
def start_postgres(directory):
    bin_directory = find_postgres_bin_directory()
    [port] = find_free_ports(1)
    password = secrets.token_hex(8)
    (directory / "password").write_text(password)
    user_options = {}
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
        user_options = {"user": "postgres", "group": "postgres", "extra_groups": []}
        for path in directory, directory / "password":
            shutil.chown(path, "postgres")
    initdb_options = "-D data -U mapfold --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
    subprocess.run(
        [bin_directory / "initdb", *initdb_options.split()],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        check=True,
        **user_options,
    )

    def is_ready():
        return subprocess.call([bin_directory / "pg_isready", "-q", "-h", HOST, "-p", str(port), "-U", "mapfold"]) == 0

    argv = [bin_directory / "postgres", "-D", "data", "-F", "-h", HOST, "-p", str(port), "-k", ""]
    with run_server(argv, directory, is_ready, signal.SIGQUIT, **user_options):
        yield {"MAPFOLD_TEST_POSTGRES": f"postgresql+psycopg://mapfold:{password}@{HOST}:{port}/postgres"}


def find_mariadb_server():
    search_path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if not (shutil.which("mariadbd", path=search_path) and shutil.which("mariadb-install-db")):
        install_debian_package("mariadb-server")
    return shutil.which("mariadbd", path=search_path)


@contextmanager
def start_mariadb(directory):
    server_program = find_mariadb_server()
    [port] = find_free_ports(1)
    password = secrets.token_hex(8)
    options = ["--no-defaults", f"--datadir={directory}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
    if os.geteuid() == 0:
        options.append("--user=mysql")
        shutil.chown(directory, "mysql")
    subprocess.run(["mariadb-install-db", *options, "--skip-test-db"], stdout=subprocess.DEVNULL, check=True)
    (directory / "init.sql").write_text(
        f"CREATE USER mapfold@'{HOST}' IDENTIFIED BY '{password}';\n"
        f"GRANT ALL ON *.* TO mapfold@'{HOST}' WITH GRANT OPTION;\n"
    )
    options += [f"--bind-address={HOST}", f"--port={port}", "--socket=server.sock", f"--init-file={directory}/init.sql"]
    # The least safe defaults that a user's server may have: Mapfold must not depend on them.
    options += ["--sql-mode=", "--character-set-server=latin1", "--innodb-flush-log-at-trx-commit=0"]

    def is_ready():
        return "ready for connections" in (directory / "log").read_text()

    with run_server([server_program, *options], directory, is_ready, signal.SIGKILL):
        yield {"MAPFOLD_TEST_MARIADB": f"mysql+pymysql://mapfold:{password}@{HOST}:{port}"}


def find_seaweedfs_program():
    prefix = Path.home() / ".cache/mapfold/seaweedfs"
    program_path = shutil.which("weed") or shutil.which(prefix / "bin/weed")
    if program_path:
        return program_path
    if not shutil.which("micromamba"):
        sys.exit("the S3 server needs `weed` (SeaweedFS) on PATH, or `micromamba` to install it")
    subprocess.run(["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "seaweedfs"], check=True)
    return prefix / "bin/weed"


@contextmanager
def start_s3(directory):
    from pyarrow.fs import S3FileSystem

    listeners = [
        f"{component}.port{suffix}" for component in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")
    ]
    ports = dict(zip(listeners, find_free_ports(len(listeners)), strict=True))
    endpoint = f"http://{HOST}:{ports['s3.port']}"
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (directory / "keys.json").write_text(json.dumps({"identities": [identity]}))
    options = (
        f"server -dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.peers=none "
        "-master.volumeSizeLimitMB=1024 -volume.max=100 -volume.minFreeSpace=100MiB -filer.localSocket=filer.sock "
        "-s3 -s3.config=keys.json -s3.iam=false -s3.port.iceberg=0 -s3.localSocket=s3.sock"
    )
    argv = [find_seaweedfs_program(), *options.split(), *(f"-{name}={port}" for name, port in ports.items())]
    variables = {
        "MAPFOLD_TEST_S3": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]  # Tests must not reach the user's own account.
    os.environ.update(variables)

    def is_ready():
        try:
            socket.create_connection((HOST, ports["s3.port"])).close()
            store = S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
            store.create_dir(BUCKET)
            with store.open_output_stream(f"{BUCKET}/ready") as probe:
                probe.write(b"ready" * 1000)
            store.delete_file(f"{BUCKET}/ready")
        except OSError:
            return False
        return True

    # SeaweedFS 4.18 blocks every write after the first until it has run for 15 s, regardless of its options.
    with run_server(argv, directory, is_ready, signal.SIGKILL):
        yield variables
    for component in "s3", "master", "volume", "filer":  # No option moves these into the directory.
        Path(f"/tmp/seaweedfs-{component}-grpc-{ports[f'{component}.port.grpc']}.sock").unlink(missing_ok=True)


SERVERS = {"postgres": start_postgres, "mariadb": start_mariadb, "s3": start_s3}


def parse_arguments(description, choices):
    """Return the names selected from `choices`, and the command to run."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=choices, help="start only this one")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("a command is required")
    return [arguments.only] if arguments.only else list(choices), arguments.command


def exit_on_sigterm():
    signal.signal(signal.SIGTERM, lambda signal_number, frame: sys.exit(128 + signal_number))


def to_shell_exit_code(return_code):
    """Convert the `return_code` of a subprocess, which is negative for a signal, to a shell's exit code."""
    return return_code if return_code >= 0 else 128 - return_code


def main():
    names, command = parse_arguments(__doc__, SERVERS)
    exit_on_sigterm()
    with ExitStack() as stack:
        for name in names:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"mapfold-{name}-")))
            os.environ.update(stack.enter_context(SERVERS[name](directory)))
        return to_shell_exit_code(subprocess.call(command))


if __name__ == "__main__":
    sys.exit(main())
