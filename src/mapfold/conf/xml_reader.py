"""Read Hadoop's XML configuration files."""

import logging
import os
from collections.abc import Iterator
from typing import NamedTuple, NoReturn
from urllib.parse import unquote, urlsplit
from xml.parsers import expat

from mapfold.errors import ValidationError

logger = logging.getLogger(__name__)

# These limits apply to a file together with all that it includes.
_MAX_BYTES = 16 << 20
_MAX_FILES = 1000
_MAX_DEPTH = 100

_PROPERTY_FIELDS = ("name", "value", "final", "description", "source", "tag")


class XmlProperty(NamedTuple):
    """A `<property>` element at `source_location`. `is_final` applies to `name` even if `value` is None."""

    name: str
    value: str | None
    is_final: bool
    source_location: str


class _XmlElement(NamedTuple):
    """A parsed XML element.

    Attributes:
        tag: The tag name, without a namespace prefix.
        attributes: The attribute values by name.
        location: The `file:line` of the start tag.
        depth: The nesting depth, including that of the including element.
        children: The child elements, in document order.
        text_chunks: The character data, in the chunks that the parser reported.
    """

    tag: str
    attributes: dict[str, str]
    location: str
    depth: int
    children: list[_XmlElement]
    text_chunks: list[str]


def read_properties(path: str) -> list[XmlProperty]:
    """Return the properties in the file at `path` and in its includes, in document order.

    Raises:
        OSError: A file cannot be read.
        ValidationError: A file is invalid. The message has its path and the line number.
    """
    reader = _ConfigurationFileReader(os.path.dirname(path))
    root = reader.parse_file(path, 0)
    if root.tag != "configuration":
        raise ValidationError(f"{root.location}: expected Hadoop's <configuration>, not <{root.tag}>")
    return list(reader.iter_properties(root))


class _ConfigurationFileReader:
    """Reads one file and its includes, which are relative to `base_directory`, within the size limits."""

    def __init__(self, base_directory: str) -> None:
        self._base_directory = base_directory
        self._remaining_bytes = _MAX_BYTES
        self._remaining_file_count = _MAX_FILES

    def parse_file(self, path: str, depth: int) -> _XmlElement:
        """Return the root element of the file at `path`, which an element at `depth` includes."""
        with open(path, "rb") as file:
            data = file.read(self._remaining_bytes + 1)
        self._remaining_bytes -= len(data)
        self._remaining_file_count -= 1
        if self._remaining_bytes < 0 or self._remaining_file_count < 0:
            raise ValidationError(
                f"{path}: a configuration is limited to {_MAX_BYTES >> 20} MiB and {_MAX_FILES} files"
            )
        return _parse_xml(data, path, depth)

    def iter_properties(self, element: _XmlElement) -> Iterator[XmlProperty]:
        """Yield the properties at or under `element`, following includes."""
        if element.tag == "property":
            xml_property = _parse_property_element(element)
            if xml_property is not None:
                yield xml_property
            return
        if element.tag not in ("configuration", "include", "fallback", *_PROPERTY_FIELDS):
            _warn_about_element(element, "<property>")
        children = self._resolve_include(element) if element.tag == "include" else element.children
        for child in children:
            yield from self.iter_properties(child)

    def _resolve_include(self, include: _XmlElement) -> list[_XmlElement]:
        """Return the root of the file that `include` names or, if that file is missing, its fallback elements."""
        href = include.attributes.get("href", "")
        url = urlsplit(href)
        # A one-letter scheme is a Windows drive.
        if url.netloc not in ("", "localhost") or (url.scheme != "file" and len(url.scheme) > 1):
            raise ValidationError(f"{include.location}: only local files can be included")
        if not href or "xpointer" in include.attributes or include.attributes.get("parse", "xml") != "xml":
            raise ValidationError(f"{include.location}: an include needs an href, and reads that entire file as XML")
        # As in Hadoop, even a nested include is relative to the outermost file.
        path = os.path.join(self._base_directory, unquote(url.path) if url.scheme == "file" else href)
        if os.path.isfile(path):  # Reading a pipe or a device could block forever.
            return [self.parse_file(path, include.depth)]
        fallbacks = [child for child in include.children if child.tag == "fallback"]
        if not fallbacks:
            raise FileNotFoundError(f"{include.location}: there is no file {path} to include")
        return fallbacks


def _parse_property_element(element: _XmlElement) -> XmlProperty | None:
    """Return the property that `element` defines, or None if `element` has no name."""
    fields = dict(element.attributes)
    for child in element.children:
        if child.tag in ("property", "include") or (child.tag in ("name", "value") and child.children):
            raise ValidationError(
                f"{child.location}: a property contains <name>, <value> and <final>, and these contain only text"
            )
        # Hadoop's own files misspell <description>.
        if child.tag not in _PROPERTY_FIELDS and not child.tag.startswith("de"):
            _warn_about_element(child, "<name>, <value> or <final>")
        if child.text_chunks:
            fields[child.tag] = "".join(child.text_chunks)
    name = fields.get("name", "").strip()
    if not name:
        return None
    return XmlProperty(name, fields.get("value"), fields.get("final") == "true", element.location)


def _warn_about_element(element: _XmlElement, expected_tags: str) -> None:
    logger.warning(
        "mapfold: warning: %s: <%s> has no effect; did you mean %s?", element.location, element.tag, expected_tags
    )


def _parse_xml(data: bytes, path: str, depth: int) -> _XmlElement:
    """Parse `data`, the content of `path`, and return its root element. `depth` is that of the including element."""
    parser = expat.ParserCreate()
    open_elements = [_XmlElement("", {}, path, depth, [], [])]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        parent = open_elements[-1]
        if parent.depth >= _MAX_DEPTH:
            raise ValidationError(f"elements are nested over {_MAX_DEPTH} deep, or a file includes itself")
        location = f"{path}:{parser.CurrentLineNumber}"
        element = _XmlElement(tag.rpartition(":")[2], attributes, location, parent.depth + 1, [], [])
        parent.children.append(element)
        open_elements.append(element)

    def reject_declaration(*_: object) -> NoReturn:
        # Entities and default attributes can multiply a file's size, and an entity can name another file or a URL.
        raise ValidationError("a DTD's entities and attributes are not supported; use ${...} or <xi:include>")

    parser.buffer_text = True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda tag: open_elements.pop()
    parser.CharacterDataHandler = lambda text: open_elements[-1].text_chunks.append(text)
    parser.EntityDeclHandler = reject_declaration
    parser.SkippedEntityHandler = reject_declaration
    parser.AttlistDeclHandler = reject_declaration
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        reason = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        raise ValidationError(f"{path}:{parser.CurrentLineNumber}: bad XML: {reason}") from None
    return open_elements[0].children[0]
