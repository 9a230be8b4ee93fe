"""Declare every setting that Mapfold reads. The settings reference is generated from these modules."""

from mapfold.conf.settings import (
    check,
    clusters,
    core,
    datasets,
    file_systems,
    generic_options,
    jit,
    key_fields,
    pipelines,
    sequence_files,
    sql,
    streaming,
    tables,
    text,
)
from mapfold.conf.settings.base import DECLARED as DECLARED
from mapfold.conf.settings.core import *  # noqa: F403

SECTIONS = (
    core,
    clusters,
    check,
    jit,
    pipelines,
    generic_options,
    text,
    tables,
    datasets,
    sequence_files,
    key_fields,
    streaming,
    sql,
    file_systems,
)
