"""Render the API reference from the docstrings: `python docs/generate_api_reference.py > docs/reference/api.md`."""

import inspect
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from operator import attrgetter

import mapfold
from mapfold.formats.registry import CLASSES

HEADER = """# API reference

Every name below is an attribute of `mapfold`. The [guides](../../README.md#manual) explain how they work together.

<!-- Generated from the docstrings by docs/generate_api_reference.py. Edit those instead. -->
"""
SECTIONS = {
    "Jobs": "Job Chain Input Result StepResult JobHandle Progress CheckReport Preview warm_workers",
    "Pipelines": "Dataset write_all",
    "User code": "Mapper Reducer Context context Values batch per_worker reducers",
    "Ordering": "Descending HashPartitioner TotalOrderPartitioner",
    "Configuration": "Configuration argument_parser overrides_of",
    "Testing": "testing testing.run_job testing.create_context testing.create_values testing.RecordingContext",
    "Errors": "JobFailed JobKilled InputError",
}
FORMAT_NAMES = {*CLASSES, "ByKeyOutputFormat", "MapFileReader", "Writable"}
# Members that the engine calls on public classes.
INTERNAL_MEMBERS = {
    "get_all_values", "get_ignored_settings", "is_from_site", "iter_records", "check_output",
    "validate_column", "encode", "decode", "compute_hash_codes",
}  # fmt: skip
DOCSTRING_SECTION = re.compile(r"(Args|Attributes|Returns|Yields|Raises|Examples?):\n(.*)", re.DOTALL)


def render_page() -> str:
    """Return the page. A public name that is in no other section is listed under "Extension points"."""
    sections = {title: names.split() for title, names in SECTIONS.items()}
    sections["Formats"] = sorted(name for name in FORMAT_NAMES if name != "PlainTextOutputFormat")
    listed_names = {name for names in sections.values() for name in names}
    sections["Extension points"] = sorted(set(mapfold.__all__) - listed_names - {"__version__"})
    blocks = [HEADER.rstrip()]
    for title, names in sections.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += render_object(name, attrgetter(name)(mapfold), includes_methods=title != "Formats")
    return "\n\n".join(blocks) + "\n"


def render_object(name: str, value: object, includes_methods: bool) -> Iterator[str]:
    """Yield the Markdown blocks of one public name. A format's methods are documented once, on its base class."""
    yield f"### {name}"
    if inspect.isfunction(value) or "__init__" in vars(value):
        yield f"`{name}{format_signature(value)}`"
    yield from render_docstring(value.__doc__)
    if inspect.isclass(value) and (includes_methods or not name.endswith("Format")):
        for member_name, member in iter_members(value):
            signature = "" if isinstance(member, property) else format_signature(getattr(value, member_name))
            yield f"#### `{name}.{member_name}{signature}`"
            yield from render_docstring(member.__doc__)


def iter_members(cls: type) -> Iterator[tuple[str, object]]:
    """Yield the documented public methods and properties of `cls` and of its private base classes."""
    for owner in cls.__mro__:
        if owner is cls or owner.__name__.startswith("_"):
            for name, member in vars(owner).items():
                is_supported = inspect.isfunction(member) or isinstance(member, property | classmethod)
                if is_supported and member.__doc__ and not name.startswith("_") and name not in INTERNAL_MEMBERS:
                    yield name, member


def format_signature(function: object) -> str:
    """Return the parameters of `function` with their defaults, without `self` and annotations."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
    return re.sub(r"<[^<>]* at 0x\w+>", "...", str(inspect.Signature(parameters)))


def render_docstring(docstring: str | None) -> Iterator[str]:
    """Yield each paragraph of a Google-style `docstring` as a Markdown block."""
    for paragraph in filter(None, inspect.cleandoc(docstring or "").split("\n\n")):
        section = DOCSTRING_SECTION.fullmatch(paragraph)
        body = textwrap.dedent(section[2] if section else paragraph)
        if body.startswith(">>>"):
            yield f"```pycon\n{body}\n```"
        elif section and section[1] in ("Args", "Attributes", "Raises"):
            items = re.sub(r"(?m)^([\w*., ]+):", r"- `\1`:", re.sub(r"\n +", " ", body))
            yield f"{section[1]}:\n\n{items}"
        elif section:
            yield f"{section[1]}: {body}"
        else:
            yield body


if __name__ == "__main__":
    print(render_page(), end="")
