"""Apply the S3A settings that select identity, encryption and access, or reject them by name."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

from mapfold.conf import parsers
from mapfold.conf.settings import file_systems
from mapfold.errors import ValidationError

# Arrow's client cannot apply these. Each name pattern maps to the lowercase values that match its behaviour anyway.
_UNSUPPORTED_SETTINGS: dict[str, tuple[str, ...]] = {
    "hadoop.security.credential.provider.path": (),
    "fs.s3a.security.credential.provider.path": (),
    "fs.s3a.aws.credentials.provider.mapping": (),
    "fs.s3a.assumed.role.arn": (),
    "fs.s3a.auth.profile.*": (),
    "fs.s3a.delegation.token.binding": (),
    "fs.s3a.access.grants.enabled": ("false",),
    "fs.s3a.accesspoint.arn": (),
    "fs.s3a.accesspoint.required": ("false",),
    "fs.s3a.requester.pays.enabled": ("false",),
    "fs.s3a.encryption.key": (),
    "fs.s3a.encryption.context": (),
    "fs.s3a.server-side-encryption.key": (),
    "fs.s3a.endpoint.fips": ("false",),
    "fs.s3a.create.storage.class": ("standard",),
    "fs.s3a.create.header.*": (),
    "fs.s3a.client.s3.custom.headers": (),
    "fs.s3a.custom.signers": (),
    "fs.s3a.http.signer.enabled": ("false",),
    "fs.s3a.signing-algorithm": ("awss3v4signertype", "aws4signertype"),
    "fs.s3a.s3.signing-algorithm": ("awss3v4signertype", "aws4signertype"),
    "fs.s3a.s3.client.factory.impl": ("org.apache.hadoop.fs.s3a.defaults3clientfactory",),
    "fs.s3a.proxy.domain": (),
    "fs.s3a.proxy.workstation": (),
    # Hadoop's earlier connectors and EMRFS use these for s3:// URLs.
    "fs.s3.awsAccessKeyId": (),
    "fs.s3.customAWSCredentialsProvider": (),
    "fs.s3.canned.acl": (),
    "fs.s3.cse.enabled": ("false",),
    "fs.s3.enableServerSideEncryption": ("false",),
}
_ENCRYPTION_ALGORITHM_SETTINGS = "fs.s3a.encryption.algorithm", "fs.s3a.server-side-encryption-algorithm"

_SIMPLE_PROVIDER = "SimpleAWSCredentialsProvider"
_TEMPORARY_PROVIDER = "TemporaryAWSCredentialsProvider"
_ENVIRONMENT_PROVIDER = "EnvironmentVariableCredentialsProvider"
_ANONYMOUS_PROVIDERS = "AnonymousAWSCredentialsProvider", "AnonymousCredentialsProvider"
# The AWS library's default chain tries these sources in order, and Arrow cannot select a single one.
_CREDENTIAL_SOURCES = "$AWS_ACCESS_KEY_ID", "an AWS profile", "$AWS_WEB_IDENTITY_TOKEN_FILE"
# For each provider that the chain implements, the number of those sources that precede it.
_PRECEDING_SOURCE_COUNTS = {
    "DefaultAWSCredentialsProviderChain": 0,
    "DefaultCredentialsProvider": 0,
    "ProfileCredentialsProvider": 1,
    "ProfileAWSCredentialsProvider": 1,
    "WebIdentityTokenCredentialsProvider": 2,
    "WebIdentityTokenFileCredentialsProvider": 2,
    "ContainerCredentialsProvider": 3,
    "EC2ContainerCredentialsProviderWrapper": 3,
    "IAMInstanceCredentialsProvider": 3,
    "InstanceProfileCredentialsProvider": 3,
}


def get_bucket_settings(bucket: str, conf: Mapping[str, str]) -> dict[str, str]:
    """Return the non-empty S3 settings for `bucket`. `fs.s3a.bucket.NAME.X` overrides `fs.s3a.X`."""
    prefixes = "fs.s3a.", "fs.s3.", "hadoop.security.credential."
    values = {name: conf[name] for name in conf if name.startswith(prefixes)}
    bucket_prefix = f"fs.s3a.bucket.{bucket}."
    values |= {
        name.replace(bucket_prefix, "fs.s3a.", 1): values[name] for name in values if name.startswith(bucket_prefix)
    }
    return {name: value for name, value in values.items() if value.strip()}


def reject_unsupported_settings(bucket: str, conf: Mapping[str, str], endpoint: str | None) -> None:
    """Raise `ValidationError` naming each setting in `conf` that the client would otherwise ignore."""
    # Amazon encrypts every object with at least AES256. Another server does so only on request.
    is_amazon = not endpoint or re.search(r"\.amazonaws\.com(\.cn)?(:\d+)?/?$", endpoint)
    algorithms = ("aes256",) if is_amazon else ()
    accepted_values = _UNSUPPORTED_SETTINGS | dict.fromkeys(_ENCRYPTION_ALGORITHM_SETTINGS, algorithms)
    names = [
        name
        for name, value in sorted(conf.items())
        for pattern, supported_values in accepted_values.items()
        if fnmatchcase(name, pattern) and value.strip().lower() not in supported_values
    ]
    if names:
        raise ValidationError(
            f"unsupported S3 settings for the bucket {bucket}: {', '.join(names)}. Configure the equivalent on the "
            f"bucket or in an AWS profile, and clear each setting, as in -D {names[0]}="
        )


def get_environment_credentials() -> dict[str, str | None]:
    """Return Arrow's credential options from the `AWS_` variables."""
    return {
        "access_key": os.getenv("AWS_ACCESS_KEY_ID"),
        "secret_key": os.getenv("AWS_SECRET_ACCESS_KEY"),
        "session_token": os.getenv("AWS_SESSION_TOKEN"),
    }


def get_credential_options(conf: Mapping[str, str]) -> dict[str, Any]:
    """Return Arrow's credential options from the first provider in `conf` that has credentials."""
    access_key = file_systems.S3_ACCESS_KEY.get_value(conf)
    secret_key = file_systems.S3_SECRET_KEY.get_value(conf)
    if bool(access_key) != bool(secret_key):
        raise ValidationError(
            f"set both {file_systems.S3_ACCESS_KEY.name} and {file_systems.S3_SECRET_KEY.name}, or neither"
        )
    credentials = {
        "access_key": access_key,
        "secret_key": secret_key,
        "session_token": file_systems.S3_SESSION_TOKEN.get_value(conf),
    }
    provider_names = file_systems.S3_PROVIDERS.get_value(conf)
    if not provider_names:
        return credentials
    provider = select_provider(conf)
    if provider is None:
        raise ValidationError(f"no provider in {file_systems.S3_PROVIDERS.name}={provider_names} has credentials")
    if provider == _TEMPORARY_PROVIDER:
        return credentials
    if provider == _SIMPLE_PROVIDER:
        return credentials | {"session_token": None}
    if provider == _ENVIRONMENT_PROVIDER:
        return get_environment_credentials()
    if provider in _ANONYMOUS_PROVIDERS:
        return {"anonymous": True}
    _validate_provider_precedence(provider)
    return {}


def select_provider(conf: Mapping[str, str]) -> str | None:
    """Return the class name of the first provider in `conf` that is not known to lack credentials."""
    credentials_by_provider = {
        _SIMPLE_PROVIDER: file_systems.S3_ACCESS_KEY.get_value(conf),
        _TEMPORARY_PROVIDER: file_systems.S3_ACCESS_KEY.get_value(conf)
        and file_systems.S3_SESSION_TOKEN.get_value(conf),
        _ENVIRONMENT_PROVIDER: os.getenv("AWS_ACCESS_KEY_ID"),
    }
    providers = (name.rpartition(".")[2] for name in parsers.parse_strings(file_systems.S3_PROVIDERS.get_value(conf)))
    return next((provider for provider in providers if credentials_by_provider.get(provider, True)), None)


def export_environment_credentials(conf: Mapping[str, str]) -> dict[str, str | None]:
    """Return settings that carry the keys in the `AWS_` variables, if `conf` selects those keys."""
    credentials = get_environment_credentials()
    credential_settings = {
        file_systems.S3_ACCESS_KEY.name: credentials["access_key"],
        file_systems.S3_SECRET_KEY.name: credentials["secret_key"],
        file_systems.S3_SESSION_TOKEN.name: credentials["session_token"],
    }
    if file_systems.S3_PROVIDERS.get_value(conf):
        provider = select_provider(conf) or ""
        is_selected = provider == _ENVIRONMENT_PROVIDER or _PRECEDING_SOURCE_COUNTS.get(provider) == 0
        if not (is_selected and credentials["access_key"]):
            return {}
        return credential_settings | {
            file_systems.S3_PROVIDERS.name: _TEMPORARY_PROVIDER if credentials["session_token"] else _SIMPLE_PROVIDER
        }
    has_configured_keys = any(re.fullmatch(r"fs\.s3a\.(.*\.)?access\.key", name) for name in conf)
    return {} if has_configured_keys else credential_settings


def _validate_provider_precedence(provider: str) -> None:
    if provider not in _PRECEDING_SOURCE_COUNTS:
        raise ValidationError(
            f"{file_systems.S3_PROVIDERS.name} names {provider}, which is not supported. Use an AWS profile"
        )
    credentials_file = os.path.expanduser(os.getenv("AWS_SHARED_CREDENTIALS_FILE") or "~/.aws/credentials")
    source_indicators = (
        os.getenv("AWS_ACCESS_KEY_ID"),
        os.getenv("AWS_PROFILE") or os.path.isfile(credentials_file),
        os.getenv("AWS_WEB_IDENTITY_TOKEN_FILE"),
    )
    for index in range(_PRECEDING_SOURCE_COUNTS[provider]):
        if source_indicators[index]:
            raise ValidationError(
                f"{file_systems.S3_PROVIDERS.name} selects {provider}, but {_CREDENTIAL_SOURCES[index]} would take "
                f"precedence. Remove those credentials, or use them with -D {file_systems.S3_PROVIDERS.name}="
            )


def get_proxy_url(conf: Mapping[str, str]) -> str | None:
    """Return the URL of the HTTP proxy in `conf`, with its user name and password."""
    host = file_systems.S3_PROXY_HOST.get_value(conf)
    if not host:
        return None
    uses_tls = file_systems.S3_PROXY_TLS.get_value(conf)
    port = file_systems.S3_PROXY_PORT.get_value(conf) or (443 if uses_tls else 80)
    username = quote(file_systems.S3_PROXY_USERNAME.get_value(conf) or "", safe="")
    password = quote(file_systems.S3_PROXY_PASSWORD.get_value(conf) or "", safe="")
    user_info = f"{username}:{password}@" if username else ""
    return f"{'https' if uses_tls else 'http'}://{user_info}{host}:{port}"
