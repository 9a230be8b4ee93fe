"""The secure Hadoop cluster of tests/infra/clusters.py: MIT's KDC, HDFS with two NameNodes, and YARN.

The first NameNode is the standby. The user has a ticket, but the nodes have none, so containers depend on their
delegation tokens.
"""

import os
import subprocess
import sys
from pathlib import Path

from cluster_hadoop import start_daemons
from cluster_nodes import start_node

NAME_SERVICE = "secure"
USER = "analyst"
_REALM = "MAPFOLD.TEST"
_DAEMON_PRINCIPAL = f"hadoop/localhost@{_REALM}"
_HTTP_PRINCIPAL = f"HTTP/localhost@{_REALM}"
_KRB5_CONF = f"""\
[libdefaults]
default_realm = {_REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
udp_preference_limit = 1
[realms]
{_REALM} = {{
  kdc = localhost:8888
  kdc_listen = 127.0.0.1:8888
  kdc_tcp_listen = 127.0.0.1:8888
  database_name = DIRECTORY/principals
  key_stash_file = DIRECTORY/stash
}}
[logging]
kdc = STDERR
"""
# What an administrator creates. A separate process keeps the superuser's credentials away from the tests.
_CREATE_DIRECTORIES_SCRIPT = f"""
import sys
from hdfs_native import Client

client = Client(kerberos_principal="{_DAEMON_PRINCIPAL}", kerberos_keytab=sys.argv[1])
for path in "/tmp", "/tmp/hadoop-yarn", "/tmp/hadoop-yarn/staging", "/tmp/hadoop-yarn/staging/history":
    client.mkdirs(path, 0o1777, create_parent=True)
    client.set_permission(path, 0o1777)
client.mkdirs("/user/{USER}", 0o755, create_parent=True)
client.set_owner("/user/{USER}", "{USER}")
"""


def get_client_variables():
    """Return the environment variables of a user of the cluster who has run `kinit`."""
    home_directory = Path(os.environ["MAPFOLD_TEST_SECURE_HOME"])
    return {
        "HADOOP_HOME": str(home_directory),
        "HADOOP_CONF_DIR": str(home_directory / "conf"),
        "KRB5_CONFIG": str(home_directory / "kdc/krb5.conf"),
        "KRB5CCNAME": f"FILE:{os.environ['MAPFOLD_TEST_PRIVATE']}/ticket",
        "SSL_CERT_FILE": str(home_directory / "certificate.pem"),
    }


def start_secure_hadoop_cluster(root_directory):
    """Configure and start the daemons in `root_directory`, and return a function that waits until they are ready."""
    os.environ["MAPFOLD_TEST_SECURE_HOME"] = str(root_directory / "secure-hadoop")
    kdc_directory = root_directory / "secure-hadoop/kdc"
    _start_kdc(kdc_directory)
    java_option = f"-Djava.security.krb5.conf={kdc_directory / 'krb5.conf'}"
    site_overrides = _build_site_overrides(kdc_directory / "daemons.keytab", root_directory / "tmp")
    site_overrides |= _create_certificate(kdc_directory.parent)
    wait_for_daemons = start_daemons(root_directory, "secure-hadoop", site_overrides, [java_option])

    def wait_for_cluster():
        wait_for_daemons()
        argv = [sys.executable, "-c", _CREATE_DIRECTORIES_SCRIPT, kdc_directory / "daemons.keytab"]
        subprocess.run(argv, env=os.environ | get_client_variables(), check=True)

    return wait_for_cluster


def _start_kdc(directory):
    """Create a realm in `directory`, start its KDC, and get the user's ticket."""
    directory.mkdir(parents=True)
    (directory / "krb5.conf").write_text(_KRB5_CONF.replace("DIRECTORY", str(directory)))
    variables = get_client_variables()
    variables |= {"KRB5_KDC_PROFILE": variables["KRB5_CONFIG"], "PATH": f"{os.environ['PATH']}:/usr/sbin"}

    def run_command(*argv):
        subprocess.run(argv, env=variables, cwd=directory, stdout=subprocess.DEVNULL, check=True)

    run_command("kdb5_util", "create", "-s", "-P", "test")
    for principal, keytab in (_DAEMON_PRINCIPAL, "daemons"), (_HTTP_PRINCIPAL, "daemons"), (USER, "user"):
        run_command("kadmin.local", "addprinc", "-randkey", principal)
        run_command("kadmin.local", "ktadd", "-k", f"{keytab}.keytab", principal)
    start_node("kdc", ["krb5kdc", "-n"], variables, "commencing operation", has_pid_namespace=False)()
    run_command("kinit", "-k", "-t", "user.keytab", USER)


def _create_certificate(directory):
    """Create a self-signed certificate for localhost in `directory`, and return the site files that use it."""
    keystore_path = directory / "keystore.p12"
    password = "test password"
    argv = ["keytool", "-keystore", keystore_path, "-storepass", password, "-alias", "hadoop"]
    key_options = ["-genkeypair", "-keyalg", "EC", "-dname", "CN=localhost", "-ext", "SAN=dns:localhost"]
    for options in key_options, ["-exportcert", "-rfc", "-file", directory / "certificate.pem"]:
        subprocess.run([*argv, *options], capture_output=True, check=True)
    store = {"location": keystore_path, "type": "pkcs12", "password": password, "keypassword": password}
    return {
        "ssl-server": {f"ssl.server.keystore.{name}": value for name, value in store.items()},
        "ssl-client": {f"ssl.client.truststore.{name}": value for name, value in store.items()},
    }


def _build_site_overrides(keytab_path, temporary_directory):
    """Return the properties that differ from those of the other Hadoop cluster, which has the default ports."""

    def configure_login(prefix, principal_name="principal", keytab_name="keytab"):
        return {f"{prefix}.{principal_name}": _DAEMON_PRINCIPAL, f"{prefix}.{keytab_name}": keytab_path}

    def assign_ports(first_port, *names):
        return {name: f"localhost:{port}" for port, name in enumerate(names, first_port)}

    namenode_addresses = [
        f"dfs.namenode.{kind}-address.{NAME_SERVICE}.{name}"
        for kind in ("rpc", "https")
        for name in ("first", "second")
    ]
    manager_addresses = [
        f"yarn.resourcemanager.{kind}address" for kind in ("", "webapp.", "scheduler.", "resource-tracker.", "admin.")
    ]
    return {
        "core-site": {
            "fs.defaultFS": f"hdfs://{NAME_SERVICE}",
            "hadoop.security.authentication": "kerberos",
            "hadoop.security.authorization": "true",
            "hadoop.rpc.protection": "privacy",
            "hadoop.http.filter.initializers": "org.apache.hadoop.security.AuthenticationFilterInitializer",
            "hadoop.http.authentication.type": "kerberos",
            "hadoop.http.authentication.kerberos.principal": _HTTP_PRINCIPAL,
            "hadoop.http.authentication.kerberos.keytab": keytab_path,
        },
        "hdfs-site": {
            "dfs.nameservices": NAME_SERVICE,
            f"dfs.ha.namenodes.{NAME_SERVICE}": "first,second",
            f"dfs.client.failover.proxy.provider.{NAME_SERVICE}": (
                "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            ),
            "dfs.namenode.shared.edits.dir": f"file://{temporary_directory}/edits",
            "dfs.block.access.token.enable": "true",
            "dfs.data.transfer.protection": "privacy",
            "dfs.http.policy": "HTTPS_ONLY",
            "dfs.web.authentication.kerberos.principal": _HTTP_PRINCIPAL,
            "dfs.web.authentication.kerberos.keytab": keytab_path,
            **configure_login("dfs.namenode", "kerberos.principal", "keytab.file"),
            **configure_login("dfs.datanode", "kerberos.principal", "keytab.file"),
            **assign_ports(18000, *namenode_addresses),
            **assign_ports(18010, *(f"dfs.datanode.{kind}address" for kind in ("", "https.", "ipc."))),
        },
        "yarn-site": {
            "yarn.log-aggregation-enable": "false",  # With security, it needs Hadoop's native library.
            **configure_login("yarn.resourcemanager"),
            **configure_login("yarn.nodemanager"),
            **assign_ports(18020, *manager_addresses),
            **assign_ports(18030, "yarn.nodemanager.localizer.address", "yarn.nodemanager.webapp.address"),
        },
        "mapred-site": {
            "mapreduce.shuffle.port": 18040,
            **configure_login("mapreduce.jobhistory"),
            **assign_ports(18041, *(f"mapreduce.jobhistory.{kind}address" for kind in ("", "webapp.", "admin."))),
        },
    }
