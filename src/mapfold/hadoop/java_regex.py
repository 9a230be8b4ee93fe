"""Translate a Java regular expression to Python's `re` syntax.

The syntax is mostly Python's. Character classes differ: Java's nest, intersect (`[a-z&&[^e]]`) and have names
(`\\p{Alpha}`, `\\p{Lu}`), and `\\w`, `\\d` and `\\s` are ASCII. So each class is evaluated to a set of code
points, and formatted as simple ranges. The `regex` package has such classes, but they would still need translating
for Java's ASCII shorthands and case folding.
"""

import re
import sys
import unicodedata
from functools import cache
from itertools import groupby

# A set of code points is a bitset: an integer with one bit for each code point.
_ALL_CODE_POINTS = (1 << sys.maxunicode + 1) - 1


def _make_range_bitset(first_character: str, last_character: str) -> int:
    return (1 << ord(last_character) + 1) - (1 << ord(first_character))


def _parse_ranges(endpoints: str) -> int:
    """Return the bitset of `endpoints`, which has the first and the last character of each range."""
    return sum(map(_make_range_bitset, endpoints[::2], endpoints[1::2], strict=True))


_SHORTHAND_CLASSES = {
    "d": "09",
    "w": "09AZ__az",
    "s": "\t\r  ",
    "h": "\t\t  \xa0\xa0\u1680\u1680\u180e\u180e\u2000\u200a\u202f\u202f\u205f\u205f\u3000\u3000",
    "v": "\n\r\x85\x85\u2028\u2029",
}
_POSIX_CLASSES = {
    "Lower": "az",
    "Upper": "AZ",
    "ASCII": "\0\x7f",
    "Alpha": "AZaz",
    "Digit": "09",
    "Alnum": "09AZaz",
    "Punct": "!/:@[`{~",
    "Graph": "!~",
    "Print": " ~",
    "Blank": "\t\t  ",
    "Cntrl": "\0\x1f\x7f\x7f",
    "XDigit": "09AFaf",
    "Space": "\t\r  ",
}
_CONTROL_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "a": "\a", "e": "\x1b"}
_LINE_TERMINATORS = "\n\r\x85\u2028\u2029"
_NOT_IN_CRLF = "(?!(?<=\r)\n)"
_AT_END = f"(?={_NOT_IN_CRLF}(?:\r\n|[{_LINE_TERMINATORS}])?\\Z)"
_ANCHOR_TRANSLATIONS = {
    r"\R": f"(?:\r\n|[\v\f{_LINE_TERMINATORS}])",
    r"\z": r"\Z",
    r"\Z": _AT_END,
    r"\A": r"\A",
    "^": r"(?:\A)",
    "$": _AT_END,
}
_TOKEN = re.compile(
    r"""\\(?:[pP](?:\{[^}]*\}|.)|x\{[0-9a-fA-F]+\}|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|0[0-3]?[0-7]{1,2}|c.|k<\w+>|.)|.""",
    re.DOTALL,
)
_SURROGATE_PAIR = r"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})"
_GROUP_START = re.compile(r"\?(?:(?P<name><[A-Za-z0-9]+>)|(?P<on>[A-Za-z]*)(?:-(?P<off>[A-Za-z]*))?(?P<end>[:)]))")


def compile_java_regex(regex: str) -> re.Pattern[str]:
    """Compile the Java pattern `regex`. Raise `re.error` for a pattern that is invalid or unsupported in Python.

    >>> compile_java_regex(r"[\\p{Alpha}&&[^aeiou]]+").findall("strength élan")
    ['str', 'ngth', 'l', 'n']
    """
    unquoted_regex = re.sub(rf"(?s)\\Q(.*?)(?:\\E|\Z)|({_SURROGATE_PAIR})|\\.", _escape_code_points, regex)
    translation = _RegexTranslator(_TOKEN.findall(unquoted_regex)).translate_group("")
    # After an empty match Java advances, whereas Python backtracks for a longer match at the same offset. Only an
    # alternation or a lazy quantifier can have such a match.
    if re.search(r"\||[*+?}]\?", unquoted_regex):
        translation = f"(?>{translation})"
    return re.compile(translation, re.ASCII)


def _escape_code_points(match: re.Match[str]) -> str:
    """Rewrite the quoted text or the surrogate pair in `match` as hexadecimal escapes."""
    text = bytes.fromhex(match[2].replace("\\u", "")).decode("utf-16-be") if match[2] else match[1]
    return match[0] if text is None else "".join(f"\\x{{{ord(character):x}}}" for character in text)


class _RegexTranslator:
    """A recursive-descent translator over the tokens of one pattern."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens[::-1]  # A stack, with the next token last.
        self._depth = 0
        self._group_count = 0

    def _accept_tokens(self, *expected_tokens: str) -> bool:
        """Consume the next tokens if they equal `expected_tokens`, and return whether they matched."""
        is_match = self._tokens[: -len(expected_tokens) - 1 : -1] == list(expected_tokens)
        if is_match:
            del self._tokens[-len(expected_tokens) :]
        return is_match

    @property
    def _remaining_text(self) -> str:
        return "".join(reversed(self._tokens))

    def translate_group(self, flags: str) -> str:
        """Translate up to the closing parenthesis. Java's `flags` can change anywhere, so each atom has its own."""
        fragments: list[str] = []
        while self._tokens:
            token = self._tokens.pop()
            if token == ")" and self._depth:
                return "".join(fragments)
            if token == "(":
                prefix, inner_flags = self._parse_group_prefix(flags)
                if prefix:
                    self._depth += 1
                    fragments.append(f"{prefix}{self.translate_group(inner_flags)})")
                    self._depth -= 1
                else:
                    flags = inner_flags
            else:
                fragments.append(self._translate_atom(token, flags))
        if self._depth:
            raise re.error("a ( is not closed")
        return "".join(fragments)

    def _parse_group_prefix(self, flags: str) -> tuple[str, str]:
        """Return the translated prefix of a group ("" for a flags-only group), and the updated `flags`."""
        match = _GROUP_START.match(self._remaining_text)
        if not match:
            if re.match(r"\?(?!<?[=!]|>)", self._remaining_text):
                raise re.error(f"Java has no group like ({self._remaining_text[:2]}")
            if not self._remaining_text.startswith("?"):
                self._group_count += 1
            return "(", flags
        del self._tokens[-len(match[0]) :]
        if match["name"]:
            self._group_count += 1
            return f"(?P{match['name']}", flags
        disabled_flags = match["off"] or ""
        unsupported_flags = set(match["on"] + disabled_flags) - set("imsu")
        if unsupported_flags:
            raise re.error(f"the flag {min(unsupported_flags)} is not supported")
        if match["end"] == ")" and self._remaining_text.startswith(tuple("*+?{")):
            raise re.error("nothing to repeat")
        prefix = "(?:" if match["end"] == ":" else ""
        return prefix, "".join(set(flags + match["on"]) - set(disabled_flags))

    def _translate_atom(self, token: str, flags: str) -> str:
        if token == ".":
            return "(?s:.)" if "s" in flags else f"[^{_LINE_TERMINATORS}]"
        if token == "^" and "m" in flags:
            return f"(?:(?<![^{_LINE_TERMINATORS}]){_NOT_IN_CRLF}(?!\\Z))"
        if token == "$" and "m" in flags:
            return f"(?:{_NOT_IN_CRLF}(?![^{_LINE_TERMINATORS}]))"
        if token == r"\b":
            return _build_word_boundary()
        if token == r"\B":
            return f"(?!{_build_word_boundary()})"
        if token == "{" and not re.match(r"[0-9]{1,9}(,[0-9]{0,9})?\}", self._remaining_text):
            raise re.error(r"a { must start a count, such as {2,5}; write \{ for the character")
        if token in _ANCHOR_TRANSLATIONS:
            return _ANCHOR_TRANSLATIONS[token]
        if token.startswith("\\k<"):
            return _apply_case_flags(f"(?P={token[3:-1]})", flags)
        if re.fullmatch(r"\\[1-9]", token):
            while re.match("[0-9]", self._remaining_text) and int(token[1:] + self._tokens[-1]) <= self._group_count:
                token += self._tokens.pop()
            return _apply_case_flags(f"(?:{token})", flags)
        if token == "[":
            return _format_class(self._parse_class(flags))
        if token[0] == "\\" or ("i" in flags and token.lower() != token.upper()):
            return _format_class(_evaluate_token(token, flags))
        return token

    def _parse_class(self, flags: str) -> int:
        """Parse a character class up to its closing bracket, and return its bitset."""
        negation_mask = _ALL_CODE_POINTS if self._accept_tokens("^") else 0
        intersection = _ALL_CODE_POINTS
        operand = None
        while operand is None or not self._accept_tokens("]"):
            if not self._tokens:
                raise re.error("a [ is not closed")
            if self._accept_tokens("&", "&"):
                if operand is None or self._remaining_text.startswith(("]", "&")):
                    raise re.error("&& needs an operand on both sides")
                intersection &= operand
                operand = None
            else:
                bitset = self._parse_class(flags) if self._accept_tokens("[") else self._parse_range(flags)
                operand = (operand or 0) | bitset
        return negation_mask ^ (intersection & operand)

    def _parse_range(self, flags: str) -> int:
        """Parse a range or a single member of a character class, and return its bitset."""
        token = self._tokens.pop()
        first_bitset = _evaluate_token(token)
        if (
            first_bitset.bit_count() > 1
            or len(self._tokens) < 2
            or self._tokens[-2] in "[]"
            or not self._accept_tokens("-")
        ):
            return _evaluate_token(token, flags)
        last_bitset = _evaluate_token(self._tokens.pop())
        if last_bitset.bit_count() > 1 or last_bitset < first_bitset:
            raise re.error(f"the range that starts at {token} is not valid")
        return _add_case_variants(2 * last_bitset - first_bitset, flags)


def _apply_case_flags(backreference: str, flags: str) -> str:
    if "i" not in flags:
        return backreference
    return f"(?iu:{backreference})" if "u" in flags else f"(?i:{backreference})"


def _evaluate_token(token: str, flags: str = "") -> int:
    """Return the bitset of `token`, which is one character or one escape."""
    letter = token[1:2]
    if letter in ("p", "P"):
        bitset = _evaluate_named_class(token[2:].strip("{}"), "i" in flags)
    elif letter.lower() in _SHORTHAND_CLASSES:
        bitset = _parse_ranges(_SHORTHAND_CLASSES[letter.lower()])
    else:
        code_point = _parse_code_point(token)
        _, lowercase_code_point = _build_case_map(flags).get(code_point, (code_point, code_point))
        return _add_case_variants(1 << code_point | 1 << lowercase_code_point, flags)
    return _ALL_CODE_POINTS ^ bitset if letter.isupper() else bitset


def _add_case_variants(bitset: int, flags: str) -> int:
    """Add to `bitset` each letter that matches one of its members when `flags` ignore the case."""
    return bitset | sum(
        1 << code_point
        for code_point, variants in _build_case_map(flags).items()
        if any(bitset >> variant & 1 for variant in variants)
    )


@cache
def _build_case_map(flags: str) -> dict[int, tuple[int, int]]:
    """Map each letter whose case `flags` ignore to its uppercase form, and to the lowercase form of that."""
    if "i" not in flags:
        return {}
    case_map = {}
    for code_point in range(0x20000 if "u" in flags else 0x80):
        letter = chr(code_point)
        if letter.lower() != letter.upper():
            uppercase_letter = letter.upper() if len(letter.upper()) == 1 else letter
            case_map[code_point] = ord(uppercase_letter), ord(uppercase_letter.lower()[0])
    return case_map


def _parse_code_point(token: str) -> int:
    if token == "\\":
        raise re.error("the pattern ends in a backslash")
    if len(token) == 1:
        return ord(token)
    letter = token[1]
    digits = token[2:].strip("{}")
    if digits and letter in "xu0c":
        radix = 8 if letter == "0" else 16
        code_point = ord(token[2]) ^ 64 if letter == "c" else int(digits, radix)
        if code_point <= sys.maxunicode:
            return code_point
    if letter.isascii() and letter.isalnum() and letter not in _CONTROL_ESCAPES:
        raise re.error(f"{token} is not supported")
    return ord(_CONTROL_ESCAPES.get(letter, letter))


@cache
def _evaluate_named_class(name: str, ignore_case: bool = False) -> int:
    """Return the bitset of the POSIX class or Unicode category `name`."""
    if name in _POSIX_CLASSES:
        return _add_case_variants(_parse_ranges(_POSIX_CLASSES[name]), "i" if ignore_case else "")
    prefix = re.sub(r"^(Is|gc=|general_category=)", "", name)
    prefix = {"Letter": "L", "Punctuation": "P", "Digit": "Nd"}.get(prefix, prefix)
    prefixes = ("Lu", "Ll", "Lt") if ignore_case and prefix in ("Lu", "Ll", "Lt") else (prefix,)
    bitsets = [bitset for category, bitset in _build_category_bitsets().items() if category.startswith(prefixes)]
    if not prefix or not bitsets:
        raise re.error(f"\\p{{{name}}} is not supported; use a POSIX class or a Unicode category")
    return sum(bitsets)


@cache
def _build_category_bitsets() -> dict[str, int]:
    bitsets: dict[str, int] = {}
    start = 0
    for category, characters in groupby(map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))):
        stop = start + len(list(characters))
        bitsets[category] = bitsets.get(category, 0) | (1 << stop) - (1 << start)
        start = stop
    return bitsets


@cache
def _build_word_boundary() -> str:
    """Build Java's `\\b`. A word has the characters of `\\w`, and up to 3 combining marks on any alphanumeric."""
    other_numbers = _format_class(_evaluate_named_class("No") | _evaluate_named_class("Nl"))
    base_pattern = rf"(?u:[^\W_{other_numbers[1:]})"
    combining_mark = _format_class(_evaluate_named_class("Mn"))
    after_marks_pattern = "|".join(f"(?<={base_pattern}{combining_mark}{{{mark_count}}})" for mark_count in (1, 2, 3))
    left_pattern = rf"(?<=\w)|{after_marks_pattern}"
    right_pattern = rf"\w|(?:(?<={base_pattern})|{after_marks_pattern}){combining_mark}"
    ascii_guard = r"(?<![^\0-\x7f])(?![^\0-\x7f])"  # A fast path, since the large classes are slow to match.
    boundary_pattern = rf"(?={left_pattern})(?!{right_pattern})|(?!{left_pattern})(?={right_pattern})"
    return rf"(?:{ascii_guard}\b|(?!{ascii_guard})(?:{boundary_pattern}))"


def _format_class(bitset: int) -> str:
    """Format `bitset` as a Python character class."""
    is_negated = bool(bitset >> sys.maxunicode)  # Python compiles a wide range slowly.
    if is_negated:
        bitset ^= _ALL_CODE_POINTS
    if not bitset:
        return "(?s:.)" if is_negated else "(?!)"
    ranges = ""
    for match in re.finditer("1+", f"{bitset:b}"[::-1]):
        first_character = re.escape(chr(match.start()))
        last_character = re.escape(chr(match.end() - 1))
        ranges += first_character if first_character == last_character else f"{first_character}-{last_character}"
    return f"[^{ranges}]" if is_negated else f"[{ranges}]"
