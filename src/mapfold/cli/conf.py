"""Print the effective settings of a job, with the source of each. Passwords and keys are masked."""

import json
import sys
from collections.abc import Sequence

import msgspec

from mapfold.api.script_main import is_user_error, make_options_parser, overrides_of
from mapfold.conf.configuration import Configuration, build_job_configuration
from mapfold.conf.deprecated_keys import resolve_deprecated_key
from mapfold.conf.settings import DECLARED
from mapfold.conf.validation import validate_settings
from mapfold.driver.console import print_stderr
from mapfold.errors import ValidationError, exit_on_closed_stdout
from mapfold.history.redaction import SecretRedactor, redact_exceptions


class _SettingRow(msgspec.Struct, frozen=True, rename={"is_final": "final"}):
    """One setting of the listing: its masked `value`, its `source`, whether it `is_final`, and any `note`."""

    value: str | None
    source: str | None
    is_final: bool
    note: str | None


def main(argv: Sequence[str]) -> None:
    parser = make_options_parser("mapfold conf", __doc__)
    parser.add_argument("prefixes", metavar="NAME", nargs="*", help="show only the names that start with this")
    parser.add_argument("--json", action="store_true", help="print one JSON object, by name")
    args = parser.parse_intermixed_args(argv)
    prefixes = tuple(map(resolve_deprecated_key, args.prefixes or [""]))
    try:
        conf = build_job_configuration(Configuration(), overrides_of(args))
        with exit_on_closed_stdout():
            _print_settings(conf, prefixes, args.json)
        with redact_exceptions([conf]):
            validate_settings(conf)  # After the listing, which shows the source of an invalid value.
    except Exception as error:
        if not is_user_error(error):
            raise
        print_stderr(f"mapfold: {error}")
        sys.exit(1)


def _print_settings(conf: Configuration, prefixes: tuple[str, ...], as_json: bool) -> None:
    """Print the declared settings and the properties of `conf` whose names start with one of `prefixes`."""
    redactor = SecretRedactor([conf])
    rows = {name: _build_row(conf, name, redactor) for name in sorted({*DECLARED, *conf}) if name.startswith(prefixes)}
    if not rows:
        raise ValidationError(f"no setting starts with {' or '.join(prefixes)}")
    if as_json:
        print(json.dumps({name: msgspec.to_builtins(row) for name, row in rows.items()}))
    else:
        print("\n".join(_format_row(name, row) for name, row in rows.items()))


def _build_row(conf: Configuration, name: str, redactor: SecretRedactor) -> _SettingRow:
    ignored_settings = conf.get_ignored_settings()
    note = f"ignored {ignored_settings[name]}" if name in ignored_settings else None
    if conf.get_raw(name) is None:
        return _SettingRow(None, "default", conf.is_final(name), note)
    try:
        value = redactor.redact_text(conf.get_masked(name))  # The value may contain another setting's secret.
    except ValueError as error:
        value = None
        note = redactor.redact_text(str(error))
    return _SettingRow(value, conf.source(name), conf.is_final(name), note)


def _format_row(name: str, row: _SettingRow) -> str:
    if row.value is None:
        text = "(unset)"
    elif row.value and row.value.isprintable() and row.value == row.value.strip():
        text = row.value
    else:
        text = repr(row.value)
    annotations = [row.source, "final" if row.is_final else None, row.note]
    return f"{name} = {text}  [{'; '.join(filter(None, annotations))}]"
