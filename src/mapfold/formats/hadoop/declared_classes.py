"""The key and value classes that a job declares. Most jobs declare none, so `writables` is imported lazily."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from mapfold.conf.settings import sequence_files as settings
from mapfold.conf.settings.base import Setting
from mapfold.errors import RowError
from mapfold.records.batch import Batch

# For each stage, the settings that declare the key class and the value class, in order of precedence.
_CLASS_SETTINGS = {
    "map": ([settings.MAP_KEY_CLASS, settings.KEY_CLASS], [settings.MAP_VALUE_CLASS, settings.VALUE_CLASS]),
    "output": ([settings.KEY_CLASS], [settings.VALUE_CLASS]),
}


def check_classes(conf: Mapping[str, str]) -> None:
    """Raise `ValidationError` if `conf` declares or registers an unknown Writable class."""
    make_class_checker(conf, "map")
    make_class_checker(conf, "output")
    if settings.WRITABLES.get_value(conf):
        from mapfold.formats.hadoop.writables import load_registered_writables

        load_registered_writables(conf)


def make_class_checker(conf: Mapping[str, str], stage: Literal["map", "output"]) -> Callable[[Batch], Batch] | None:
    """Return a function that converts a batch to the classes declared for `stage`, or None if none is declared.

    The function raises `RowError` for a key or value that its class cannot represent.
    """
    check_keys, check_values = (
        _make_column_checker(conf, candidate_settings, stage) for candidate_settings in _CLASS_SETTINGS[stage]
    )
    if check_keys is None and check_values is None:
        return None

    def check_batch(batch: Batch) -> Batch:
        keys = check_keys(batch.keys) if check_keys else batch.keys
        values = check_values(batch.values) if check_values else batch.values
        return replace(batch, keys=keys, values=values)

    return check_batch


def get_key_hash_function(conf: Mapping[str, str]) -> Callable[[pa.Array], npt.NDArray[np.uint32]] | None:
    """Return the `hashCode` function of the declared map output key class, or None if the default hash is equal."""
    class_name = settings.MAP_KEY_CLASS.get_value(conf) or settings.KEY_CLASS.get_value(conf)
    if not class_name:
        return None
    from mapfold.formats.hadoop.writables import FLOAT, Writable, resolve_writable

    writable = resolve_writable(class_name, conf)
    return (
        writable.compute_hash_codes if writable is FLOAT or type(writable).hash_code is not Writable.hash_code else None
    )


def _make_column_checker(
    conf: Mapping[str, str], candidate_settings: list[Setting[str | None]], stage: str
) -> Callable[[pa.Array], pa.Array] | None:
    setting = next((candidate for candidate in candidate_settings if candidate.get_value(conf)), None)
    if setting is None:
        return None
    from mapfold.formats.hadoop.writables import FLOAT, resolve_writable

    writable = resolve_writable(str(setting.get_value(conf)), conf)
    convert_column = FLOAT.round_to_shortest if writable is FLOAT and stage == "output" else writable.validate_column
    hint = (
        "" if setting is candidate_settings[0] else f". If the mapper's class differs, set {candidate_settings[0].name}"
    )

    def check_column(column: pa.Array) -> pa.Array:
        try:
            return convert_column(column)
        except RowError as error:
            raise RowError(f"{error} (declared by {setting.name}){hint}", error.row) from None

    return check_column
