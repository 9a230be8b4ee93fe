r"""The expressions of random programs, by result type. Templates are separated by ` ; ` or a line break.

| Syntax | Replaced by |
| --- | --- |
| `$int` | An expression of that type |
| `@item_int` | A new variable of that type, which is the same throughout the template |
| `$$int` | An expression that can read the template's variables |
| `T`, `U`, `K`, `H`, `N` in a type | One of `TYPE_VARIABLES`, which is the same throughout the template |

A `pair` is a `(str, int)`, a `number` is an int, a float or a bool, and `mixed` is any scalar. A `small` is an int
that is safe as an exponent or a repeat count.
"""

_ITEM_TYPES = [
    "int",
    "int",
    "int",
    "str",
    "str",
    "str",
    "float",
    "float",
    "pair",
    "bool",
    "number",
    "mixed",
    "list_int",
]
TYPE_VARIABLES = {
    "T": _ITEM_TYPES,
    "U": _ITEM_TYPES,
    "K": ["int", "int", "str", "str", "str", "pair", "float", "number"],  # Hashable and ordered.
    "H": ["int", "str", "pair"],  # No NaN, whose hash is its address, so a set's order is reproducible.
    "N": ["int", "int", "float", "float", "number"],
}

# Expansion of these terminates, since each placeholder has a simpler type. They are not parenthesized.
LEAF_TEMPLATES = {
    "int": "0 ; 1 ; 2 ; 3 ; 7 ; 10 ; (-1) ; (-3) ; 255 ; 9007199254740993 ; 9223372036854775807 ; (-(2**63))",
    "small": "0 ; 1 ; 2 ; 2 ; 3 ; 5 ; (-1) ; (-2) ; ($int % 4) ; ($int % 7 - 3)",
    "index": "0 ; 0 ; 0 ; (-1) ; (-1) ; 1 ; $small",
    "float": "0.0 ; (-0.0) ; 0.5 ; 1.0 ; (-2.5) ; 0.1 ; 1e16 ; 1e308 ; math.inf ; math.nan",
    "bool": "($int > $small) ; ($int % 2 == 0) ; ($separator in $str) ; ($float < 1) ; ($str < 'c') ; True ; False",
    "rare": "($int % 11 == 3) ; ($int == 0) ; ($str == '') ; ('é' in $str)",
    "str": r"'' ; 'a' ; 'the' ; 'é' ; 'a b' ; ' Ab,c ' ; '12' ; '👍' ; 'ß\t'",
    "separator": r"',' ; ',' ; ' ' ; ' ' ; 'a' ; 'é' ; ', ' ; 'aa' ; '👍' ; '-' ; '' ; $str",
    "numeral": "'12' ; str($int)",
    "timestamp": "'2024-02-29 23:59:58'",
    "bytes": r"b'' ; b'a' ; b'\xff\x00' ; $str.encode() ; $str.encode()",
    "number": "$int ; $float ; $bool ; ($int if $bool else $float)",
    "mixed": "$int ; $str ; None ; ($str if $bool else None) ; ($int if $bool else $str) ; ($int or None) ; $number",
    "pair": "($str, $int)",
    "any": "$T ; $T ; $T ; $list_T ; $dict_K_T",
    "key": "0 ; $int ; $str ; $K ; $mixed",
    "list_T": "[$T, $T] ; [$T, $T, $T] ; [$T] ; []",
    "list_str": "$str.split() ; $str.split() ; $str.split($separator) ; list($str)",
    "list_int": "list(range($small)) ; [ord(c) for c in $str] ; [len(w) for w in $str.split()]",
    "list_float": "[$float / ord(c) for c in $str]",
    "list_pair": "[(w, len(w)) for w in $str.split()]",
    "iter_T": "$list_T",
    "set_K": "set($list_K) ; {$K, $K} ; set()",
    "dict_K_T": "{$K: $T} ; {$K: $T, $K: $T} ; {} ; {k: $T for k in $list_K}",
    "counter_K": "Counter() ; Counter($list_K) ; defaultdict(int)",
    "groups_K": "defaultdict(list)",
    "datetime": """datetime.strptime($timestamp, '%Y-%m-%d %H:%M:%S') ; datetime.fromisoformat($timestamp)
        datetime.strptime($timestamp[:10], '%Y-%m-%d') ; datetime.strptime($timestamp + '+0130', '%Y-%m-%d %H:%M:%S%z')
        datetime(2024, 1, $int % 30 + 1)""",
    "match": """re.search($pattern, $str) ; re.match($pattern, $str) ; re.fullmatch($pattern, $str)
        FIELD_PATTERN.search($str) ; re.search($pattern, $str, re.IGNORECASE)""",
    "pattern": r"""r'\w+' ; r'\s+' ; r'[^a-z ]' ; r'$atom$quantifier' ; r'$atom$quantifier$atom$quantifier'
        r'^$atom$quantifier' ; r'$atom$quantifier$' ; r'\b$atom$quantifier' ; r'(?:$atom|$atom$atom)$quantifier'""",
    "atom": r"a ; b ; é ; . ; \w ; \W ; \d ; \s ; \S ; [a-e] ; [^,] ; [\d.] ; , ; [^\W\d] ; k",
    "quantifier": "{1} ; + ; + ; * ; ? ; +? ; *? ; {2} ; {1,3}",
    "comparison": "== ; != ; < ; <= ; > ; >=",
    "arithmetic": "+ ; + ; - ; * ; // ; %",
    "integerformat": "d ; 5 ; 05d ; <4 ; ^7 ; x ; , ; +d ; .1f ; *>6 ; <05 ; 08.2f ; .0%",
    "floatformat": ".2f ; .0f ; f ; 8.3f ; 010.1f ; .1% ; g ; e ; ,.2f ; >9 ; .3 ; .17f ; 08",
    "textformat": "s ; 5 ; >6 ; ^5 ; .2 ; -<7.3 ; 05",
    "exception": "ValueError ; Exception ; Exception ; (KeyError, IndexError) ; ArithmeticError ; TypeError",
}

COMPOSITE_TEMPLATES = {
    "T": """$T if $bool else $T ; $T or $T ; $T and $T ; $list_T[$index] ; return_argument($T) ; ($T, $U)[0]
        $dict_K_T.get($K, $T) ; next(iter($iter_T), $T) ; (lambda @item_U: $$T)($U) ; $mixed if $rare else $T
        max($iter_T, key=lambda @item_T: $$K, default=$T) ; ($T, $T)[$bool] ; ($T, $T, $T)[$int % 3]
        reduce(lambda @left_T, @right_U: $$T, $iter_U, $T) ; $T if $mixed is None else $T""",
    "K": "min($K, $K) ; max($K, $K, $K) ; max($iter_K, default=$K) ; min($iter_K) ; min($set_K, default=$K)",
    "N": """$N $arithmetic $N ; $N $arithmetic $N ; $N $arithmetic $int ; -$N ; +$N ; abs($N) ; sum($iter_N)
        sum($iter_N, $N) ; $N ** ($small % 4) ; round($N, $small) ; divmod($N, $N)[$index]""",
    "int": """$int & $int ; $int | $bool ; $int ^ $int ; ~$int ; $int << $small ; $int >> ($int % 70) ; $bool + $bool
        $int << ($int % 70) ; len($str) ; len($str) ; len($list_T) ; len($set_K) ; len($dict_K_T) ; len($bytes)
        int($numeral) ; int($number) ; round($float) ; math.floor($number) ; math.ceil($float) ; math.trunc($float)
        $str.find($separator) ; $str.rfind($str) ; $str.count($separator) ; $str.find($separator, $small)
        $str.index($separator) ; ord($str[$index]) ; $list_T.count($T) ; $list_K.index($K) ; $pair[1] ; $bytes[$index]
        parse_integer($numeral) ; parse_integer($str, default=$int) ; sum($bool for @item_T in $iter_T)
        sum(1 for @item_T in $iter_T if $$bool) ; $counter_K[$K] ; len(set($iter_K)) ; PRIMES[$index] ; LIMITS[$index]
        LARGE_TABLE.get($numeral, -1) ; len(GROUPS.get($str, ())) ; ($int).bit_length() ; math.gcd($int, $int)
        $datetime.hour ; $datetime.weekday() ; $datetime.toordinal() ; $datetime.date().month ; Entry(*$pair).number
        ($datetime - $datetime).days ; bisect.bisect(LIMITS, $number) ; compute_factorial($small) ; pow($int, 2, 97)
        int(hashlib.md5($bytes).hexdigest()[:8], 16) ; len(range($int, $int, $int)) ; Point($float, $int).y
        tuple($iter_T) if $rare else ($T, $T) ; tuple($list_T) == ($T,) ; tuple($list_T)[$small] ; set(tuple($list_H))
        tuple($list_T) + ($U,) ; list(zip($iter_T, tuple($list_U))) ; list(map(max, $iter_int, $list_int))
        list(zip($iter_T, $list_U, strict=True))
        append_item($list_T, $T) ; $list_int.pop() ; (match.end() if (match := $match) else -1)""",
    "float": """$number / $number ; $int / $int ; $float $arithmetic $number ; $int $arithmetic $float ; float($numeral)
        float($numeral) ; float($number) ; $float ** $float ; $int ** -2 ; math.sqrt(abs($number)) ; math.log($number)
        math.exp($small) ; math.sin($float) ; math.log2($int) ; math.log(abs($number) + 1, 10)
        math.pow($float, $small) ; math.dist(($float, $number), [$float, $float]) ; math.dist($list_float, $list_float)
        math.atan2($float, $number) ; math.radians($number) ; math.fabs($float) ; math.copysign(1, $float)
        math.fsum($iter_float) ; math.hypot($float, $int) ; RATES.get($str, $float) ; round($float, 2)
        sum($iter_number, 0.0) ; statistics.fmean($iter_N) ; Point($float).scale_by($int).total""",
    "number": "$int ; $float ; $number ** $small ; $int / 2 if $bool else $int // 2 ; statistics.median($list_N)",
    "bool": """$K $comparison $K ; $K $comparison $K ; $number $comparison $number ; $int $comparison $float
        $K $comparison $K $comparison $K ; $any == $any ; $T != $T ; $list_K $comparison $list_K ; not $any ; bool($any)
        ($float, $K) $comparison ($float, $K) ; $bytes $comparison $bytes ; $set_K <= $set_K ; $bool & $bool
        $T in $list_T ; $K not in $set_K ; $K in $dict_K_T ; $mixed in ($mixed, $mixed) ; $K in [$K, $K] ; $K in $iter_K
        $str in $str ; $str in STOP_WORDS ; $mixed in NAMES ; $number in PRIMES ; $str in {'a', 'the', 'é'}
        $number in $set_K ; $int in range($small, $int) ; $str in COLORS ; $mixed is None ; $mixed is not None
        $mixed is True ; $str.startswith($separator) ; $str.endswith(($str, $separator)) ; $str.startswith($str, $small)
        $str.isdigit() ; $numeral.isdigit() ; $str.isalpha() ; $str.isalnum() ; $str.isspace() ; $str.islower()
        $str.isupper() ; $numeral.isnumeric() ; $numeral.isdecimal() ; $str.istitle() ; $str.isascii()
        any($$bool for @item_T in $iter_T) ; all($$any for @item_T in $iter_T) ; any($iter_T) ; bool($match)
        isinstance($mixed, int) ; isinstance($any, (str, list)) ; type($mixed) is float ; isinstance($number, int | str)
        math.isnan($float) ; math.isinf($float) ; math.isfinite($number) ; $datetime < $datetime""",
    "str": r"""$str + $str ; $str * $small ; $str[$index] ; $str[$small:] ; $str[:$int] ; $str[$small:$small]
        $str[::-1]
        $str[$small::2] ; $str.lower() ; $str.upper() ; $str.title() ; $str.capitalize() ; $str.casefold()
        $str.swapcase() ; $str.strip() ; $str.lstrip() ; $str.rstrip($separator) ; $str.strip($str) ; $numeral
        $str.strip(string.punctuation) ; $str.replace($separator, $str) ; $str.replace($separator, '', $small)
        $str.removeprefix($separator) ; $str.removesuffix($separator) ; $numeral.zfill($small + 3) ; $str.ljust($small)
        $str.rjust(6) ; $str.center(7, '*') ; $str.partition($separator)[$small] ; $str.rpartition($separator)[0]
        $str.split($separator)[1] ; $str.split()[0] ; $separator.join($iter_str) ; '-'.join(($str, $str))
        ''.join(sorted($str)) ; str($any) ; str($number) ; repr($mixed) ; repr($float) ; chr($int % 70000) ; hex($int)
        f'{$mixed}:{$any}' ; f'{$int:$integerformat}' ; f'{$float:$floatformat}' ; f'{$number:$floatformat}|'
        f'{$str:$textformat}' ; f'{$mixed!r:>6}' ; f'{$str:>{$small % 9}}' ; format($bool, '$integerformat')
        '%s=%d' % $pair ; '%5s %-4d%%' % ($mixed, $number) ; '%.2f' % $number ; '%05d|%07.1f' % ($int, $float)
        '%s' % $any ; '%r %x' % ($str, $int) ; '{} {:$floatformat}'.format($mixed, $float) ; $pair[0]
        '{1}{0!r}{name:$textformat}'.format($T, $int, name=$str) ; $bytes.decode() ; $bytes.decode('latin-1')
        NAMES.get($int, $str) ; COLORS[$int % 4] ; $str.translate(PUNCTUATION_TABLE)
        re.sub($pattern, $separator, $str)
        re.sub($pattern, r'<\g<0>>', $str) ; WORD_PATTERN.sub(lambda match: match[0].upper(), $str) ; json.dumps($any)
        (match.group() if (match := $match) else '') ; $datetime.strftime('%Y/%m/%d %H') ; str($datetime.date())
        $datetime.isoformat() ; ($datetime + timedelta(days=$small)).strftime('%a %j') ; quote($str)
        urlparse('http://' + $str).netloc ; hashlib.sha1($bytes).hexdigest() ; type($mixed).__name__""",
    "bytes": "$bytes + $bytes ; $bytes[$small:$small] ; $bytes.upper() ; $str.encode('utf-16') ; $bytes * $small",
    "numeral": "$numeral.strip() ; $numeral + $numeral ; '-' + $numeral ; $numeral[1:] ; str($number)",
    "mixed": """$mixed or $mixed ; $dict_K_T.get($K) if $rare else $str ; $dict_K_int.get($K) ; SETTINGS.get($str)
        NAMES.get($number) ; $bytes ; (match := FIELD_PATTERN.search($str)) and match['digits'] ; $str and $int""",
    "pair": "($str, $int) ; ($str,) + ($int,) ; ($int, $str)[::-1] ; tuple([$str, $int]) ; (*$pair[:1], $int)",
    "any": """$T ; $T ; $T ; $T ; $list_T ; $list_T ; $dict_K_T ; ($any, $any) ; ($T, $U, $K) ; [$any, $any] ; $set_H
        {'name': $str, 'data': $any} ; tuple($iter_T) ; Entry($str, $int) ; Point($float, $int) ; $counter_K ; $datetime
        $str.partition($separator) ; (match := $match) and (match.groups(), match.span()) ; $groups_K ; GROUPS.get($str)
        re.findall(r'($atom$quantifier)($atom)?', $str) ; (match := FIELD_PATTERN.match($str)) and match.groupdict()
        list(zip($iter_T, $iter_U)) ; list(enumerate($iter_T, $int)) ; list(itertools.combinations($list_T[:4], 2))
        list(itertools.pairwise($iter_T)) ; list(itertools.product($list_T[:3], $list_U[:3])) ; json.loads($numeral)
        $counter_K.items() == $counter_K.items() ; Counter($iter_K).most_common($small) ; list($dict_K_T.items())
        list(zip(*$list_pair)) ; [(key, list(group)) for key, group in itertools.groupby($iter_K)] ; divmod($N, $N)
        [(key, len(list(group))) for key, group in itertools.groupby($iter_str, lambda word: word[:1].lower())]""",
    "list_T": """list($iter_T) ; [$$T for @item_U in $iter_U] ; [$$T for @item_U in $iter_U if $$bool] ; [$T] * $small
        [$$T for @outer_U in $iter_U for @inner_K in $iter_K] ; $list_T + $list_T ; $list_T[$small:] ; $list_T[:$small]
        $list_T[::-1] ; $list_T[::2] ; $list_T.copy() ; $list_T or $list_T ; $list_T if $bool else $list_T
        sorted($iter_T, key=lambda @item_T: $$K) ; sorted($iter_T, key=lambda @item_T: $$K, reverse=$bool)
        heapq.nlargest(2, $iter_T, key=lambda @item_T: $$K) ; list($dict_K_T.values()) ; [*$list_T, $T]
        return_argument($list_T) ; list(deque($iter_T, 2))""",
    "list_K": """sorted($iter_K) ; sorted($iter_K, reverse=True) ; heapq.nsmallest(3, $iter_K) ; list($dict_K_T)
        heapq.nlargest($small, $iter_K)""",
    "list_H": "list($set_H) ; sorted($set_H)",
    "list_str": """$str.split($separator) ; $str.split($separator, $small) ; $str.split(None, $small)
        $str.splitlines()
        $str.rsplit($separator, $small) ; $str.rsplit(maxsplit=1) ; WORD_PATTERN.findall($str) ; $str.lower().split()
        re.findall($pattern, $str) ; re.split($pattern, $str) ; next(csv.reader([$str]), []) ; COLORS[$small:]""",
    "list_pair": """list($dict_str_int.items()) ; Counter($iter_str).most_common()
        sorted($list_pair, key=itemgetter(1))""",
    "iter_T": """$list_T ; $list_T ; $list_T ; ($$T for @item_U in $iter_U) ; ($$T for @item_U in $iter_U if $$bool)
        map(lambda @item_U: $$T, $iter_U) ; filter(lambda @item_T: $$bool, $iter_T) ; filter(None, $iter_T) ; ($T, $T)
        reversed($list_T) ; itertools.chain($iter_T, $iter_T) ; itertools.islice($iter_T, $small % 4) ; iter($list_T)
        $dict_K_T.values() ; repeat_items($iter_T) ; ($T, $T, $T, $T, $T) ; iter($iter_T)""",
    "iter_H": "$set_H ; $dict_H_T ; $dict_H_T.keys()",
    "iter_int": """range($small) ; range($small, $small) ; range($small, -4, -1) ; reversed(range(0, $small, 2))
        PRIMES
        map(len, $iter_str) ; map(int, $iter_number) ; $bytes ; range($int % 9, $small, $small) ; LIMITS""",
    "iter_str": """$str ; $str.split() ; reversed($str) ; map(str, $iter_T) ; map(str.strip, $iter_str) ; COLORS ; RATES
        (match[0] for match in re.finditer($pattern, $str))""",
    "iter_pair": "zip($iter_str, $iter_int) ; $dict_str_int.items() ; $counter_str.items()",
    "set_K": """set($iter_K) ; {$$K for @item_T in $iter_T} ; $set_K | $set_K ; $set_K & $set_K ; $set_K - $set_K
        $set_K.union($iter_K)""",
    "dict_K_T": """{$$K: $$T for @item_U in $iter_U} ; dict(zip($iter_K, $iter_T)) ; dict($dict_K_T) ; $dict_K_T.copy()
        $dict_K_T | $dict_K_T ; {**$dict_K_T, $K: $T} ; dict.fromkeys($iter_K, $T) ; dict([($K, $T), ($K, $T)])""",
    "counter_K": "Counter($iter_K) ; Counter($iter_K) + Counter($iter_K) ; Counter($dict_K_int)",
}
