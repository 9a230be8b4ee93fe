"""A ViewFS path resolves to the one location that stores it, or is refused."""

import pytest

from mapfold.errors import ValidationError
from mapfold.fs.paths import resolve_path

CONF = {
    "fs.defaultFS": "viewfs://main",
    "fs.viewfs.mounttable.main.link./logs": "hdfs://first/data/logs/",
    "fs.viewfs.mounttable.main.link./tables/cold": "s3a://archive",
    "fs.viewfs.mounttable.main.link./local": "file:///tmp",
    "fs.viewfs.mounttable.main.linkFallback": "hdfs://second",
    "fs.viewfs.mounttable.default.link./logs": "hdfs://third/logs",
}


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("/logs", "hdfs://first/data/logs"),
        ("viewfs://main/logs/2026-*/a", "hdfs://first/data/logs/2026-*/a"),
        ("viewfs:/tables/cold/a", "s3a://archive/a"),
        ("/logs/../logs2", "hdfs://second/logs2"),
        ("viewfs://default/logs/a", "hdfs://third/logs/a"),
        ("hdfs://first/logs", "hdfs://first/logs"),
    ],
)
def test_the_mount_point_selects_the_location(location, expected):
    assert resolve_path(location, CONF) == expected


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("/tables", "spans the mount points /tables/cold"),
        ("/tables/c*/a", "spans the mount points /tables/cold"),
        ("viewfs://default/other", "is not below a mount point"),
        ("/local/a", "only HDFS and S3 mounts"),
    ],
)
def test_a_path_without_a_single_location_is_refused(location, message):
    with pytest.raises(ValidationError, match=message):
        resolve_path(location, CONF)
