"""Retry S3 operations after transient failures, with exponential backoff."""

import logging
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping
from time import sleep

from mapfold.conf.settings import file_systems

logger = logging.getLogger(__name__)

_MAX_DELAY_S = 10
# Arrow reports the status only in its message. A bulk delete lists the server's message for each key.
_THROTTLING_ERROR = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE)|HTTP status (429|503)|reduce your request rate"
)
_SERVER_ERROR = re.compile(r"AWS Error (INTERNAL_FAILURE|REQUEST_TIMEOUT)|HTTP status 50[024]|an internal error")
_NETWORK_ERROR = "AWS Error NETWORK_CONNECTION"

_jitter = random.SystemRandom()  # The global generator belongs to user code.
_reachable_endpoints: set[str] = set()


class RetryPolicy:
    """Retries throttled and failed requests to `endpoint`, within the limits in `conf`."""

    def __init__(self, endpoint: str, conf: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._throttle_limit = file_systems.S3_THROTTLE_RETRY_LIMIT.get_value(conf)
        self._throttle_interval_s = file_systems.S3_THROTTLE_RETRY_INTERVAL_MS.get_value(conf) / 1000
        self._failure_limit = file_systems.S3_RETRY_LIMIT.get_value(conf)
        self._failure_interval_s = file_systems.S3_RETRY_INTERVAL_MS.get_value(conf) / 1000

    def run_with_retries[T](self, operation: Callable[[], T]) -> T:
        """Call the idempotent `operation` until it succeeds, fails permanently or exhausts a retry limit."""
        retry_counts: Counter[bool] = Counter()
        while True:
            try:
                result = operation()
            except OSError as error:
                is_throttled = _THROTTLING_ERROR.search(str(error)) is not None
                limit = self._throttle_limit if is_throttled else self._failure_limit
                if retry_counts[is_throttled] >= limit or not (is_throttled or self._is_transient(str(error))):
                    raise
                interval_s = self._throttle_interval_s if is_throttled else self._failure_interval_s
                delay_s = min(interval_s * 2 ** min(retry_counts[is_throttled], 30), max(interval_s, _MAX_DELAY_S))
                logger.debug("retrying an S3 request in about %.2f s (throttled: %s)", delay_s, is_throttled)
                sleep(delay_s * _jitter.uniform(0.5, 1.5))
                retry_counts[is_throttled] += 1
            else:
                _reachable_endpoints.add(self._endpoint)
                return result

    def _is_transient(self, message: str) -> bool:
        if _NETWORK_ERROR in message:  # An endpoint that has never responded is probably misconfigured.
            return self._endpoint in _reachable_endpoints
        return _SERVER_ERROR.search(message) is not None
