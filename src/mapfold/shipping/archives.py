"""Extract a zip or tar file so that no member is written outside the target directory, or links to a path outside it.

Symbolic links are created last, so nothing is written through one. A link's target may have `..` components only at its
start, and no more than the link's depth, so no chain of links leaves the directory either. One writer applies
these rules to both formats: `tarfile`'s filter would leave zip files to `zipfile`, which does not restore links.
"""

import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from enum import Enum, auto
from itertools import dropwhile
from pathlib import Path, PurePath
from typing import IO, NamedTuple, Self

from mapfold.conf.settings.generic_options import UNPACKED_MAX
from mapfold.errors import ValidationError
from mapfold.fs.links import create_link

_MAX_MEMBERS = 1_000_000
_CHUNK_BYTES = 1 << 20


class _MemberType(Enum):
    """The types of archive member that can be extracted."""

    FILE = auto()
    DIRECTORY = auto()
    SYMLINK = auto()
    HARD_LINK = auto()


class _ArchiveMember(NamedTuple):
    """The entry `name` of a zip or tar file. A file has `size_bytes` and `stream`, and a link has `link_target`."""

    name: str
    member_type: _MemberType
    size_bytes: int = 0
    stream: IO[bytes] | None = None
    link_target: str = ""


def extract_archive(archive: IO[bytes], directory: Path, limit_bytes: int) -> None:
    """Create `directory`, and extract the zip or tar file `archive` there.

    Raises:
        ValidationError: The archive is corrupt, expands to more than `limit_bytes`, or has an unsafe member.
    """
    is_zip = archive.read(4) in (b"PK\3\4", b"PK\5\6")
    archive.seek(0)
    directory.mkdir()
    members = _iter_zip_members(archive) if is_zip else _iter_tar_members(archive)
    try:
        _write_members(members, directory, limit_bytes)
    # zipfile raises RuntimeError for an encrypted member or an unknown compression method.
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        reason = str(error).partition("\n")[0].rstrip(":") or "unexpected end of file"
        raise ValidationError(f"not a valid zip or tar file ({reason})") from None


def _write_members(members: Iterator[_ArchiveMember], directory: Path, limit_bytes: int) -> None:
    symlink_targets: dict[Path, str] = {}
    total_bytes = 0
    for member_count, member in enumerate(members, 1):
        if member_count > _MAX_MEMBERS:
            raise ValidationError(f"the archive has more than {_MAX_MEMBERS:,} members")
        total_bytes += member.size_bytes
        if total_bytes > limit_bytes:
            raise ValidationError(f"the archive expands to more than {limit_bytes:,} bytes ({UNPACKED_MAX.name})")
        path = directory / _validate_member_path(member.name, member.name)
        required_directory = path if member.member_type is _MemberType.DIRECTORY else path.parent
        required_directory.mkdir(parents=True, exist_ok=True)
        if member.member_type is _MemberType.SYMLINK:
            link_depth = len(path.relative_to(directory).parts) - 1
            _validate_member_path(member.link_target, member.name, max_parent_count=link_depth)
            symlink_targets[path] = member.link_target
        elif member.member_type is _MemberType.HARD_LINK:
            target_path = directory / _validate_member_path(member.link_target, member.name)
            if path != target_path:
                path.unlink(missing_ok=True)
                os.link(target_path, path)
        elif member.stream:
            path.unlink(missing_ok=True)  # Replace a previous member of this name, but not its hard links.
            with member.stream, open(path, "wb") as file:
                while chunk := member.stream.read(_CHUNK_BYTES):
                    file.write(chunk)
    for path, link_target in symlink_targets.items():
        if os.path.lexists(path):
            member_name = str(path.relative_to(directory))
            raise ValidationError(f"the member {member_name!r} is both a link and a file or directory")
        create_link(path, link_target)


def _validate_member_path(raw_path: str, member_name: str, max_parent_count: int = 0) -> PurePath:
    """Return `raw_path` if it is relative and has `..` only as its first `max_parent_count` components, or raise."""
    path = PurePath(raw_path)
    remaining_components = list(dropwhile(lambda component: component == "..", path.parts))
    parent_count = len(path.parts) - len(remaining_components)
    if path.anchor or ".." in remaining_components or parent_count > max_parent_count:
        raise ValidationError(f"the member {member_name!r} could resolve to a path outside the extraction directory")
    return path


def _iter_zip_members(archive: IO[bytes]) -> Iterator[_ArchiveMember]:
    with zipfile.ZipFile(archive) as zip_file:
        for member_info in zip_file.infolist():
            if member_info.filename.endswith("/"):
                yield _ArchiveMember(member_info.filename, _MemberType.DIRECTORY)
            elif stat.S_ISLNK(member_info.external_attr >> 16):
                with zip_file.open(member_info) as target:
                    yield _ArchiveMember(
                        member_info.filename, _MemberType.SYMLINK, link_target=os.fsdecode(target.read(4096))
                    )
            else:
                yield _ArchiveMember(
                    member_info.filename, _MemberType.FILE, member_info.file_size, zip_file.open(member_info)
                )


class _StrictTarInfo(tarfile.TarInfo):
    """A tar member whose parser raises for a missing or corrupt header, which `tarfile` treats as the end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at offset {tar.offset}") from None


def _iter_tar_members(archive: IO[bytes]) -> Iterator[_ArchiveMember]:
    with closing(tarfile.open(fileobj=archive, tarinfo=_StrictTarInfo)) as tar:
        for member_info in tar:
            if member_info.isdir():
                yield _ArchiveMember(member_info.name, _MemberType.DIRECTORY)
            elif member_info.issym() or member_info.islnk():
                link_type = _MemberType.SYMLINK if member_info.issym() else _MemberType.HARD_LINK
                yield _ArchiveMember(member_info.name, link_type, link_target=member_info.linkname)
            elif member_info.isfile():
                yield _ArchiveMember(member_info.name, _MemberType.FILE, member_info.size, tar.extractfile(member_info))
            else:
                raise ValidationError(f"the member {member_info.name!r} is a device or a pipe")
        while tar.fileobj.read(_CHUNK_BYTES):  # The compressor's checksum is at the very end.
            pass
