"""Hadoop's globs: `*`, `?`, `[a-c]`, `[^a]`, `{a,b}` and a backslash to escape; and `**` for any depth."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

from mapfold.errors import ValidationError
from mapfold.fs.base import FileStatus, FileSystem
from mapfold.fs.directory_markers import drop_directory_markers, stat_input
from mapfold.fs.paths import get_base_name, join_path, parse_url, resolve_remote_url, to_absolute_path, to_local_path
from mapfold.fs.registry import get_file_system

MapFunction = Callable[..., Iterable[Any]]  # The built-in `map`, or an executor's.
EntryFilter = Callable[[FileStatus], bool]

MAX_ALTERNATIVES = 100_000

_TOKEN = re.compile(r"\\.|\[[!^]?(?:\\.|[^\]])*\]|.", re.DOTALL)


def split_commas(text: str) -> list[str]:
    """Split `text` at the commas that are outside braces.

    >>> split_commas("a,{b,c}/d")
    ['a', '{b,c}/d']
    """
    parts = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token == "{":
            depth += 1
        elif token == "}" and depth:
            depth -= 1
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def is_partition_name(name: str) -> bool:
    """Return whether a directory `name` has Hive's form, `column=value`."""
    return name.find("=") > 0 and not name.startswith(".")


def is_hidden_directory(name: str) -> bool:
    """Return whether a directory `name` is hidden. As in Spark, a partition column may start with `_`."""
    return name.startswith(("_", ".")) and not is_partition_name(name)


def has_recursive_wildcard(pattern: str) -> bool:
    """Return whether a path segment of `pattern` is exactly `**`."""
    return any("**" in alternative.split("/") for alternative in islice(_expand_braces(pattern), MAX_ALTERNATIVES))


def get_literal_prefix(pattern: str) -> str:
    """Return the directories of `pattern` before its first wildcard.

    >>> get_literal_prefix("data/year=202?/*.csv"), get_literal_prefix("*.csv")
    ('data/', '.')
    """
    wildcard_starts = (token.start() for token in _TOKEN.finditer(pattern) if token[0][0] in "*?[{")
    return pattern[: pattern.rfind("/", 0, next(wildcard_starts, len(pattern))) + 1] or "."


def expand_glob(
    pattern: str, conf: Mapping[str, str], map_function: MapFunction = map, accepts_entry: EntryFilter = bool
) -> list[FileStatus]:
    """Return the distinct matches of `pattern`, sorted by full path.

    `map_function` applies a request to the directories of one level, and may do so in parallel.
    A directory that `accepts_entry` rejects is not listed, but may be a match.
    """
    matches_by_path: dict[str, FileStatus] = {}
    try:
        alternatives = list(islice(_expand_braces(pattern), MAX_ALTERNATIVES + 1))
        if len(alternatives) > MAX_ALTERNATIVES:
            raise ValidationError(f"the pattern has more than {MAX_ALTERNATIVES} alternatives")
        for alternative in alternatives:
            for status in _find_matches(alternative, conf, map_function, accepts_entry):
                path = to_absolute_path(status.path)
                matches_by_path[path] = status._replace(path=path)
    except (ValueError, re.error) as error:
        raise ValidationError(f"the input {pattern} does not exist, and is not a valid glob: {error}") from None
    return sorted(matches_by_path.values())


def _expand_braces(pattern: str) -> Iterator[str]:
    """Yield `pattern` with each combination of the alternatives in its `{a,b}` groups."""
    depth = 0
    group_start = 0
    for token in _TOKEN.finditer(pattern):
        if token[0] == "{":
            if not depth:
                group_start = token.start()
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
            if not depth:
                for alternative in split_commas(pattern[group_start + 1 : token.start()]):
                    yield from _expand_braces(pattern[:group_start] + alternative + pattern[token.end() :])
                return
    if depth:
        raise ValidationError("a { is not closed")
    yield pattern


def _split_root(pattern: str, conf: Mapping[str, str]) -> tuple[str, str]:
    """Split `pattern` into the root of its file system, which is empty for a relative path, and its path."""
    url = parse_url(resolve_remote_url(pattern, conf) or "")
    if url:
        return str(url._replace(path="/")), url.path
    drive, path_pattern = os.path.splitdrive(to_local_path(pattern or "."))
    root = drive + os.sep if path_pattern.startswith("/") else drive
    return root, path_pattern


def _find_matches(
    pattern: str, conf: Mapping[str, str], map_function: MapFunction, accepts_entry: EntryFilter
) -> list[FileStatus]:
    """Return the matches of `pattern`, which has no braces, by resolving one path component at a time."""
    root, path_pattern = _split_root(pattern, conf)
    file_system = get_file_system(root, conf)
    list_children = partial(_list_children, file_system, accepts_entry)
    paths = [root]
    matches: list[FileStatus] | None = None  # Set if the last component was resolved by a listing.
    components = path_pattern.rstrip("/").split("/")
    if components[-1] == "**":
        components.append("*")
    for component in components:
        tokens = _TOKEN.findall(component)
        if component == "**":
            matches = None
            paths = list(dict.fromkeys(_walk_directories(list_children, paths, map_function)))
        elif any(token[0] in "*?[" for token in tokens):
            name_regex = re.compile("".join(map(_translate_token, tokens)), re.DOTALL)
            children = chain.from_iterable(map_function(list_children, paths))
            matches = [child for child in children if name_regex.fullmatch(get_base_name(child.path))]
            paths = [status.path for status in matches if status.is_directory]
            if component[0] not in "._":  # Hidden directories contain uncommitted part files and bad records.
                paths = [path for path in paths if not is_hidden_directory(get_base_name(path))]
        elif component not in ("", "."):
            matches = None
            unescaped_name = "".join(token[-1] for token in tokens)
            paths = [join_path(path, unescaped_name) for path in paths]
    return list(filter(None, map_function(partial(stat_input, file_system), paths))) if matches is None else matches


def _walk_directories(
    list_children: Callable[[str], list[FileStatus]], paths: list[str], map_function: MapFunction
) -> Iterator[str]:
    """Yield `paths` and their visible subdirectories. Depth first, so that a loop of links fails quickly."""
    for path, children in zip(paths, map_function(list_children, paths), strict=True):
        yield path
        subdirectories = [child.path for child in children if child.is_directory]
        visible_paths = [child for child in subdirectories if not is_hidden_directory(get_base_name(child))]
        yield from _walk_directories(list_children, visible_paths, map_function)


def _list_children(file_system: FileSystem, accepts_entry: EntryFilter, path: str) -> list[FileStatus]:
    """Return the entries of `path`, or an empty list unless it is a directory that `accepts_entry` accepts."""
    status = stat_input(file_system, path)
    is_selected = status and status.is_directory and accepts_entry(status)
    return drop_directory_markers(file_system.list_directory(path)) if is_selected else []


def _translate_token(token: str) -> str:
    """Return the regular expression for one glob `token`: a character, an escape or a character class."""
    if token[0] != "[":
        return {"*": ".*", "?": "."}.get(token) or re.escape(token[-1])
    is_negated = token[1:2] in ("!", "^")
    members = re.findall(r"\\?.", token[2:-1] if is_negated else token[1:-1], re.DOTALL)
    if not members:
        raise ValidationError("a [ is empty or not closed")
    character_set = "".join("-" if member == "-" else re.escape(member[-1]) for member in members)
    return f"[^{character_set}]" if is_negated else f"[{character_set}]"
