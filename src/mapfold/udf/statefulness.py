"""Determine by static analysis whether a user-defined function can keep state between calls."""

import logging

from mapfold.udf.references import iter_references
from mapfold.udf.user_packages import get_user_packages

logger = logging.getLogger(__name__)


def find_function_state(function: object) -> str | None:
    """Describe how the user-defined `function` can keep state between keys, or return None if it cannot.

    The description completes the sentence "the reducer ...". A stateful reducer must receive all keys in one task.
    """
    for reference in iter_references(function, "its own object", get_user_packages([function]), skips_loaders=True):
        if reference.is_mutable:
            logger.debug("treating the function as stateful: it references %s", reference.name)
            return f"can keep state between keys in {reference.name}"
    return None
