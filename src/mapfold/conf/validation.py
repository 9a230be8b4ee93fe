"""Validate a configuration before any task runs."""

import logging
import re

from mapfold.conf.configuration import Configuration
from mapfold.conf.deprecated_keys import DEPRECATED_KEYS
from mapfold.conf.settings import DECLARED
from mapfold.errors import ValidationError

logger = logging.getLogger(__name__)

# In Hadoop these settings affect the output, and so cannot be ignored.
_UNSUPPORTED_NAMES = frozenset(
    [
        "mapreduce.input.pathFilter.class",
        "mapreduce.job.combine.class",
        "mapreduce.job.map.class",
        "mapreduce.job.reduce.class",
    ]
)
# Valid Hadoop properties whose names may resemble those of Mapfold's settings.
_SIMILAR_HADOOP_NAMES = frozenset(
    [*DEPRECATED_KEYS.values(), "mapreduce.am.max-attempts", "yarn.resourcemanager.zk-address"]
)
_OTHER_CONNECTOR_PREFIXES = "fs.s3.", "fs.s3n."


def validate_settings(conf: Configuration) -> None:
    """Raise `ValidationError` for an invalid value in `conf`, and log a warning for a name that seems misspelled."""
    deprecated_names = [old_name for old_name, new_name in DEPRECATED_KEYS.items() if new_name in DECLARED]
    known_names = {name.lower(): name for name in [*DECLARED, *deprecated_names]}
    for name in conf:
        # A site setting for a file system or a format must not fail the jobs that use neither.
        is_cluster_setting = conf.is_from_site(name) and not name.startswith("mapfold.")
        if name in DECLARED:
            if not is_cluster_setting:
                _warn_about_backslash(name, DECLARED[name].get_value(conf))
        elif name in _UNSUPPORTED_NAMES:
            raise ValidationError(f"the setting {name} is not supported")
        elif name not in _SIMILAR_HADOOP_NAMES and not (
            is_cluster_setting and name.startswith(_OTHER_CONNECTOR_PREFIXES)
        ):
            suggestion = _find_similar_name(name.lower(), known_names, is_cluster_setting)
            if suggestion:
                logger.warning("mapfold: warning: unknown setting %s has no effect; did you mean %s?", name, suggestion)


def _warn_about_backslash(name: str, value: object) -> None:
    """Log a warning if the setting `name` is a separator, and its `value` seems to contain an escape sequence."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if re.search("separator|delimiter", name) and re.search(r"\\[tnrux0]", text):
        logger.warning(
            "mapfold: warning: the backslash in %s is literal, not an escape; did you mean $'%s' in a shell?",
            name,
            text,
        )


def _find_similar_name(name: str, known_names: dict[str, str], is_cluster_setting: bool) -> str | None:
    """Return the setting that the lowercase `name` probably misspells. `known_names` has lowercase keys."""
    from difflib import get_close_matches

    if name.startswith("mapfold."):
        return known_names[get_close_matches(name, known_names, n=1, cutoff=0)[0]]
    # Any other name may be user-defined or one of Hadoop's thousands, so only a close match counts.
    max_distance = 1 if is_cluster_setting else 3
    characters = set(name)
    candidates = [
        candidate
        for candidate in known_names
        if abs(len(candidate) - len(name)) <= max_distance and len(characters ^ set(candidate)) <= 2 * max_distance
    ]
    min_similarity = max(0.9, 1 - (max_distance + 0.1) / (len(name) or 1))
    matches = get_close_matches(name, candidates, n=1, cutoff=min_similarity)
    return known_names[matches[0]] if matches else None
