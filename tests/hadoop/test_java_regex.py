"""`mapfold grep` finds the same matches as Java 25, or rejects the pattern."""

import json
import random
import re
import subprocess

import pytest

from mapfold.hadoop.java_regex import compile_java_regex
from repository_paths import SUPPORT_DIRECTORY

pytestmark = pytest.mark.hadoop

SUBJECTS = [
    *("", "a", "ab", "aab abab abc ABC aBc", "aaaa bb a0 a1 aa0", "abcdefghijj a1", "b ba cab"),
    "".join(map(chr, range(128))),
    "GET /a.html?x=1&y=[2] 200 10.0.0.1 ann@example.org dfs.name-dir $5.00 {a} a{2} a{,2} <b>x</b> a\\b #c",
    *("a\n", "a\r\n", "a\r", "\n", "a\r\nb\n\nc\rd\x85e\u2028f\u2029", "a\n\n"),
    "élan Élan ÉÉ éÉ ß ẞ Жук жук Σσς ٣4 ² Ⅷ ⅷ ª 中文 \u01c5 _x_ a\xa0b\u2003c\u3000 € « — µ ÿŸ",
    "k K \u212a s S \u017f i I \u0130 \u0131",
    "cafe\u0301 e\u0301x ❤\ufe0fa \u0301a हिन्दी _\u0301 é\u0301\u0301a ²\u0301",
]
ASTRAL_SUBJECT = "😀 a😀b 𝐀𐐀𐐨"
SUPPORTED_PATTERNS = r"""
a abc a|b a|ab ab|a (a)(b)? (a|b)+ (?:ab)+ a* a+ a? a*? a+? a?? a*+ a++a a?+ a{2} a{2,} a{1,2} a{1,2}? a{1,2}+ a{0}
|a a| () (|a) a*?b .*? .* .+ . (a*)b (a)|(b) (?>a+)b (?>a|ab)c x*|b \b|a a??b?? ] } - & # a] ~
^ $ ^a a$ ^$ ^.*$ \A \Aa \z a\z \Z a\Z \s$ \s\Z \r$ (?m)^ (?m)$ (?m)^.*$ (?m)^$ (?m)\r$ (?s). (?s).+ (?s:.)a. (?sm)^.+?$
\b \B \b\w+\b \ba a\b \Ba \b.+?\b \R \R+ \R\n ^* $+ \b+ ^?a
\d+ \D+ \w+ \W+ \s+ \S+ \h+ \H+ \v+ \V+ \t \n \r \f \a \e \cA \cj \c? \0101 \07 \0377 \0400 \x41 \x{41} \u00e9 \x{1F600}
\uD83D\uDE00 [\uD83D\uDE00-\uD83D\uDE4F] \. \\ \$ \- \é \_ \# 😀+ [😀a] \x{00000041}
\Qa.b\E \Q[2]\E \Q$5 \Qa\E+ \Qab\E{2} [\Qa-c\E] [\Q]\E] a\Q\E+ \\Qa \Q\\E (?i)\Qab\E
[abc] [^abc] [a-c] [a-cx-z] []a] [^]a] [a-] [-a] [a\-c] [a-c-e] [\w-]
[\w-a] [\d-z] [+--] [--/] [a^] [\^a] [.] [$] [\\] [\[\]]
[a[bc]] [^a[bc]] [a[^b]] [^[^a]] [[a][b]] [a-[bc]] [a-z&&[^aeiou]]
[a-z&&def] [a-z&&[d-f]&&[^e]] [^a-z&&[def]] [a&b] [a&&b]
[a-c&&[x&&y]] [[x&&y]&&a-c] [\w&&\D] [\s\S] [^\s\S] [\x41-\x43] [\t-\r]
[\p{L}&&[^\p{Lu}]] [^\W\d] [a-z&&[a-c]x] [|~] [a||b] [\0101] [!-\]]
\p{Lower} \p{Upper} \p{ASCII} \p{Alpha} \p{Digit} \p{Alnum} \p{Punct} \p{Graph}
\p{Print} \p{Blank} \p{Cntrl} \p{XDigit} \p{Space} \P{Alpha}
\pL \PL \p{L} \p{Lu} \p{Ll} \p{Lt} \p{Lo} \p{M} \p{N} \p{Nd} \p{P} \p{S} \p{Sc}
\p{Z} \p{C} \p{IsL} \p{IsLu} \p{gc=Lu} \p{general_category=Nd}
\p{IsLetter} \p{IsDigit} \p{IsPunctuation}
(?i)abc (?i)[a-c]+ (?i)[^a-c] (?i)é (?iu)é (?iu)[à-ÿ] (?iu)жук (?iu)\u03c3 (?i)k (?iu)k
(?iu)s (?iu)i (?iu)µ (?i:a)b a(?i)b (a(?i)b)c (?i)a(?-i)b (?i)a|b
a(?i)b|c (?i)\x41 (?i)\p{Lower} (?i)\p{Upper} (?i)\P{Lower} (?i)\p{Lu} (?i)\p{Ll} (?i)\P{Lu}
(?i)[\p{Lu}] (?i)[a-z&&[^b]] (?i)[a[^b]] (?i)\W (?iu)\w (?iu)\W (?i)[Z-a]
(?i)(a)\1 (?iu)(é)\1 (?i-s:a.) (?-i)a (?u)a (?)a (?iu)[k] (?iu)[^k] (?iu)ẞ (?iu)[a-z] (?iu)\u01c5
(a)\1 (.)\1 (a)\10 (a)?\1 (a)(b)(c)(d)(e)(f)(g)(h)(i)(j)\10 (?<n>a)\k<n> (?<n1>a)b\1 (?:(a)|b)+ (a)|b\1
a(?=b) a(?!b) (?<=a)b (?<!a)b (?<=ab|ba). (?=(a+))a (?<![a-z])\w (?<=^a). (?<=\ba).
dfs[a-z.]+ (\d{1,3}\.){3}\d{1,3} [\w.]+@[\w.]+ <(\w+)>.*?</\1> "[^"]*" \$\d+(\.\d\d)? \{a\} (GET|POST)\s(\S+)
"""
INVALID_PATTERNS = r"""
( ) a) [ [a [] [^] [z-a] [a-\d] * +a a** a{ a{x} a{,2} a{2,1} {a} a{1 \ \y \E \0
\08 \x4 \xg \x{110000} \u12 \c \p \p{ \p{Nope} \p{} \p{l}
\k \k<n> (?<1a>a) (?<a_b>a) (?<n>a)(?<n>b) (?P<n>a) (?P=n) (?#c) (?(1)a|b) (a)(?(1)a|b) (?z)
(?a)a (?-z)a (?i [\b] [\1] [\A] [\R] (?i)* a(?i)* a|* (*a) \U00000041 a{1,2}{
"""
UNSUPPORTED_PATTERNS = r"""
\G \X (?x)a (?U)\w (?d). \p{IsLatin} \p{InGreek} \p{javaLowerCase} \p{IsAlphabetic}
(?<=a|bc)d (?<=a{1,2})b \b{g} \1(a) (a)\2 a{2}{2} {2} [a&&] [&&a]
"""


def find_python_matches(pattern, subjects):
    try:
        compiled_pattern = compile_java_regex(pattern)
    except re.error:
        return None
    return [[[match[0], *match.groups()] for match in compiled_pattern.finditer(subject)] for subject in subjects]


def find_java_matches(patterns, subjects):
    lines = [",".join(subject.encode().hex() for subject in subjects), *(text.encode().hex() for text in patterns)]
    argv = ["java", SUPPORT_DIRECTORY / "Matches.java"]
    process = subprocess.run(argv, input="\n".join(lines) + "\n", capture_output=True, text=True, check=True)
    for results in map(json.loads, process.stdout.splitlines()):
        yield results and [[decode_groups(match) for match in matches] for matches in results]


def decode_groups(match):
    return [None if code_points is None else "".join(map(chr, code_points)) for code_points in match]


def find_mismatches(patterns, allows_rejection=False):
    for pattern, expected in zip(patterns, find_java_matches(patterns, [*SUBJECTS, ASTRAL_SUBJECT]), strict=True):
        actual = find_python_matches(pattern, [*SUBJECTS, ASTRAL_SUBJECT])
        if actual and expected:  # Java also finds empty matches between the halves of a surrogate pair.
            actual[-1], expected[-1] = ([match for match in side[-1] if match[0]] for side in (actual, expected))
        if actual != expected and not (allows_rejection and actual is None):
            yield pattern


def test_supported_patterns_match_as_in_java():
    assert [pattern for pattern in SUPPORTED_PATTERNS.split() if find_python_matches(pattern, [""]) is None] == []
    assert list(find_mismatches(SUPPORTED_PATTERNS.split())) == []


def test_invalid_and_unsupported_patterns_are_rejected():
    patterns = [*INVALID_PATTERNS.split(), *UNSUPPORTED_PATTERNS.split()]
    assert [pattern for pattern in patterns if find_python_matches(pattern, [""]) is not None] == []
    valid_patterns = [
        pattern for pattern, actual in zip(patterns, find_java_matches(patterns, [""]), strict=True) if actual
    ]
    assert valid_patterns == UNSUPPORTED_PATTERNS.split()


def test_random_patterns_match_as_in_java_or_are_rejected():
    tokens = r"a a b B é . \w \d \s \W ^ $ [ ] [^ [a-c] - && ( ) (?: (?= (?! (?> (?i) (?m) | * + ? *? {2} {1,2} \1 \n"
    choose_tokens = random.Random(0).choices
    patterns = ["".join(choose_tokens(tokens.split(), k=2 + number % 6)) for number in range(3000)]
    assert list(find_mismatches(patterns, allows_rejection=True)) == []
