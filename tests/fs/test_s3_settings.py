"""S3A settings that select identity, encryption or access are applied, or rejected by name. No server is contacted."""

import os
import re

import pytest

from mapfold.fs.s3 import build_client_options, get_settings_from_environment

PROVIDER = "fs.s3a.aws.credentials.provider"
KEYS = {"fs.s3a.access.key": "conf-id", "fs.s3a.secret.key": "conf-secret"}


@pytest.fixture(autouse=True)
def dummy_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "environment-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "environment-secret")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hadoop.security.credential.provider.path", "jceks://file/keys.jceks"),
        ("fs.s3a.requester.pays.enabled", "true"),
        ("fs.s3a.create.storage.class", "glacier"),
        ("fs.s3a.encryption.algorithm", "AES256"),  # The endpoint is not Amazon's.
        ("fs.s3a.delegation.token.binding", "com.example.Binding"),
        ("fs.s3a.create.header.owner", "me"),
        ("fs.s3.cse.enabled", "true"),
        (PROVIDER, "com.example.VaultProvider"),
        (PROVIDER, "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"),  # No keys are set.
        (PROVIDER, "org.apache.hadoop.fs.s3a.auth.IAMInstanceCredentialsProvider"),  # The variables take precedence.
    ],
)
def test_a_setting_that_cannot_be_applied_is_rejected_by_name(name, value):
    with pytest.raises(ValueError, match=re.escape(name)):
        build_client_options("data", {name: value})
    assert build_client_options("data", {name: ""}) == build_client_options("data", {})


def test_default_values_and_other_buckets_settings_are_accepted():
    conf = {
        "fs.s3a.requester.pays.enabled": "false",
        "fs.s3a.create.storage.class": "STANDARD",
        "fs.s3a.bucket.other.accesspoint.arn": "arn:dummy",
    }
    assert build_client_options("data", conf) == build_client_options("data", {})
    with pytest.raises(ValueError, match=r"bucket other: fs\.s3a\.accesspoint\.arn"):
        build_client_options("other", conf)


@pytest.mark.parametrize(
    ("providers", "keys", "expected_key"),
    [
        ("EnvironmentVariableCredentialsProvider,SimpleAWSCredentialsProvider", KEYS, "environment-id"),
        ("TemporaryAWSCredentialsProvider, SimpleAWSCredentialsProvider", KEYS, "conf-id"),
        ("SimpleAWSCredentialsProvider,EnvironmentVariableCredentialsProvider", {}, "environment-id"),
        ("SimpleAWSCredentialsProvider,AnonymousAWSCredentialsProvider", {}, None),
    ],
)
def test_driver_and_nodes_use_the_first_provider_with_credentials(monkeypatch, providers, keys, expected_key):
    conf = keys | {PROVIDER: providers}
    driver_options = build_client_options("data", conf)
    assert driver_options.get("access_key") == expected_key
    assert driver_options.get("anonymous", False) == (expected_key is None)
    conf |= get_settings_from_environment(conf)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "node-id")
    assert build_client_options("data", conf) == driver_options
