"""The locations of HDFS blocks. The RPC library has no call for them, so they come from the NameNode's WebHDFS."""

import base64
import json
import logging
import sys
import urllib.request
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from http.client import HTTPException
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

from mapfold.fs.hadoop_namespace import get_simple_user_name, uses_kerberos
from mapfold.fs.hdfs import HdfsFileSystem

if TYPE_CHECKING:
    from hdfs_native import Token

logger = logging.getLogger(__name__)

DEFAULT_RACK = "/default-rack"
_RPC_ADDRESS = "dfs.namenode.rpc-address"
_TIMEOUT_S = 10
_CACHED_FILE_COUNT = 64


class BlockLocation(NamedTuple):
    """The bytes from `start_offset` to `end_offset` of a file, whose replicas are on the keys of `racks_by_host`."""

    start_offset: int
    end_offset: int
    racks_by_host: Mapping[str, str]


class _WebEndpoint(NamedTuple):
    """The `base_urls` of the NameNodes of one HDFS that have not failed, and the `credentials` query parameters."""

    base_urls: list[str]
    credentials: Mapping[str, str]


class BlockLocator:
    """Looks up blocks on any HDFS in `conf`. Locations are only a hint, so a failed look-up returns none."""

    def __init__(self, conf: Mapping[str, str]) -> None:
        self._conf = conf
        self._endpoints: dict[str, _WebEndpoint] = {}
        self._exit_stack = ExitStack()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # Hadoop uses no proxy either.
        self._get_file_blocks = lru_cache(_CACHED_FILE_COUNT)(self._fetch_file_blocks)

    def list_blocks(self, url: str, start_offset: int, end_offset: int) -> Sequence[BlockLocation]:
        """Return the blocks of the HDFS file `url` that overlap the bytes from `start_offset` to `end_offset`."""
        blocks = self._get_file_blocks(url)
        first_index = bisect_right(blocks, start_offset, key=attrgetter("end_offset"))
        return blocks[first_index : bisect_left(blocks, end_offset, key=attrgetter("start_offset"))]

    def close(self) -> None:
        """Cancel the delegation tokens of the look-ups."""
        self._exit_stack.close()

    def _fetch_file_blocks(self, url: str) -> list[BlockLocation]:
        authority, _, path = url.partition("://")[2].partition("/")
        if authority not in self._endpoints:
            self._endpoints[authority] = self._connect_endpoint(authority)
        base_urls, credentials = self._endpoints[authority]
        query = urlencode({"op": "GET_BLOCK_LOCATIONS", **credentials})
        for base_url in list(base_urls):
            try:
                with self._opener.open(f"{base_url}/webhdfs/v1/{quote(path)}?{query}", timeout=_TIMEOUT_S) as response:
                    return list(map(_parse_block, json.load(response)["LocatedBlocks"]["locatedBlocks"]))
            except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
                logger.debug("%s returned no block locations: %s", base_url, type(error).__name__)
                base_urls.remove(base_url)
                if isinstance(error, HTTPError):  # A standby can become active, and other files may be readable.
                    base_urls.append(base_url)
        return []

    def _connect_endpoint(self, authority: str) -> _WebEndpoint:
        """Return the endpoint of the HDFS at `authority`. Under Kerberos, a delegation token replaces SPNEGO."""
        base_urls = list_web_urls(authority, self._conf)
        if not base_urls:
            return _WebEndpoint([], {})
        try:
            file_system = HdfsFileSystem(authority, self._conf)
            if uses_kerberos(self._conf):
                token = self._exit_stack.enter_context(file_system.issue_delegation_token())
                credentials = {"delegation": _encode_token(token)}
            else:
                credentials = {"user.name": get_simple_user_name()}
        except OSError as error:
            logger.debug("hdfs://%s returned no block locations: %s", authority, error)
            return _WebEndpoint([], {})
        return _WebEndpoint(base_urls, credentials)


def is_hdfs_url(location: str) -> bool:
    return location.startswith("hdfs://")


def list_web_urls(authority: str, conf: Mapping[str, str]) -> list[str]:
    """Return the base URL of the web server of each NameNode of the HDFS at `authority`.

    There is none if plain HTTP would expose a delegation token that the cluster's RPC encrypts.

    >>> list_web_urls("namenode:8020", {"dfs.namenode.http-address": "0.0.0.0:50070"})
    ['http://namenode:50070']
    """
    policy = conf.get("dfs.http.policy", "").strip().upper()
    sends_token = uses_kerberos(conf)
    # Without a token, HTTP is preferable: the certificate's authority is often only in Java's trust store.
    uses_https = policy == "HTTPS_ONLY" or (policy == "HTTP_AND_HTTPS" and sends_token)
    if sends_token and not uses_https and "privacy" in conf.get("hadoop.rpc.protection", "").lower():
        return []
    scheme, default_port = ("https", "9871") if uses_https else ("http", "9870")
    name = authority.partition(":")[0]
    namenode_ids = conf.get(f"dfs.ha.namenodes.{name}", "").replace(",", " ").split()
    suffixes = [f".{name}.{namenode_id}" for namenode_id in namenode_ids] or [
        key.removeprefix(_RPC_ADDRESS)
        for key in conf
        if key.startswith(_RPC_ADDRESS) and conf[key].strip() == authority
    ]
    urls = []
    for suffix in suffixes or [""]:
        rpc_host = conf.get(_RPC_ADDRESS + suffix, "").strip().partition(":")[0] if suffix else name
        host, _, port = conf.get(f"dfs.namenode.{scheme}-address{suffix}", "").strip().partition(":")
        # An address without a suffix may belong to another HDFS, which must not receive this one's token.
        urls.append(f"{scheme}://{host if suffix and host not in ('', '0.0.0.0') else rpc_host}:{port or default_port}")
    return urls


def _parse_block(block: Any) -> BlockLocation:
    """Convert the JSON `block`. Host names are interned, since each map retains those of its blocks."""
    racks_by_host = {
        sys.intern(node["hostName"].lower()): node.get("networkLocation") or DEFAULT_RACK for node in block["locations"]
    }
    return BlockLocation(block["startOffset"], block["startOffset"] + block["block"]["numBytes"], racks_by_host)


def _encode_token(token: Token) -> str:
    """Return `token` as Hadoop's `Token.encodeToUrlString` does: four fields, each after its length as a VInt."""
    data = b""
    for field in token.identifier, token.password, token.kind.encode(), token.service.encode():
        length = len(field)
        data += (bytes([length]) if length < 128 else b"\x8e" + length.to_bytes(2)) + field
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
