"""Load a class that a setting names."""

import pkgutil
from typing import Any

from mapfold.errors import ValidationError


def load_class(name: str, base_class: type, hint: str) -> Any:
    """Return the subclass of `base_class` that `name` identifies as `module.Class`. Error messages end with `hint`."""
    try:
        cls = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        cause = "Java classes cannot run here" if name.startswith(("org.", "com.")) else error
        raise ValidationError(f"cannot find the {base_class.__name__} {name!r} ({cause}); {hint}") from None
    if not isinstance(cls, type):  # Such as `json`, which is a module.
        raise ValidationError(f"there is no {base_class.__name__} {name!r}; {hint}")
    if not issubclass(cls, base_class):
        raise ValidationError(f"{name!r} is not a subclass of mapfold.{base_class.__name__}; {hint}")
    return cls
