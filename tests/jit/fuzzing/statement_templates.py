"""The statements and the outlines of random programs. These placeholders add to those of `expression_templates`.

| Syntax | Replaced by |
| --- | --- |
| `@new_int` | A new variable, which later statements can read |
| `@old_int` | An existing variable of that type |
| `$block`, `$loop` | Statements that can read the template's variables. Those of `$loop` may `break` or `continue`. |
| `$nested` | The statements of a nested function |
| `$emit` | A statement that writes a pair |
| `$exit` | A `return` statement |
"""

# One-line statements, which are separated by ` ; ` or a line break.
SIMPLE_STATEMENTS = """
    $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit ; $emit
    @new_T = $T ; @new_T = $T ; @new_T = $T ; @new_T = $T ; @new_K = $K ; @new_N = $N ; @new_str = $str
    @new_list_T = $list_T ; @new_list_T = $list_T ; @new_dict_K_T = $dict_K_T ; @new_set_K = $set_K
    @new_iter_T = $iter_T ; @new_datetime = $datetime ; @new_any = $any
    @old_T = $T ; @old_T = $T ; @old_K = $K ; @old_T = $U ; @old_list_T = $list_T ; @old_T = @new_T = $T
    @old_N $arithmetic= $N ; @old_N += $N ; @old_int += 1 ; @old_float /= $number ; @old_str += $str ; @old_int ^= $int
    @new_str, @new_int = $pair ; @old_T, @old_U = $T, $U ; @old_T, @new_T = $T, @old_T ; @new_T, _ = $list_T[:2]
    @new_T, *@new_list_T = $iter_T ; *_, @new_T = $list_T ; @new_str, _, _ = $str.partition($separator)
    @new_list_T = @old_list_T ; @new_dict_K_T = @old_dict_K_T ; @new_list_list_int = [@old_list_int, @old_list_int]
    @old_list_T.append($T) ; @old_list_T.append($T) ; @old_list_T.append($U) ; @old_list_T.extend($iter_T)
    @old_list_T += $iter_T ; @old_list_T *= $small ; @old_list_T.insert($small, $T) ; @old_list_T[$index] = $T
    @old_list_N[$index] += $N ; @old_list_T.reverse() ; @old_list_K.sort() ; @old_list_T.clear()
    @old_list_T.sort(key=lambda @item_T: $$K, reverse=True) ; @new_T = @old_list_T.pop($index)
    del @old_list_T[$index] ; @old_list_T[$small:] = $list_T ; @old_list_T.remove($T)
    @old_list_T[0], @old_list_T[-1] = @old_list_T[-1], @old_list_T[0] ; @old_list_list_int[$index].append($int)
    heapq.heappush(@old_list_K, $K) ; @new_K = heapq.heappop(@old_list_K) ; heapq.heapify(@old_list_K)
    @new_K = heapq.heappushpop(@old_list_K, $K) ; @new_K = heapq.heapreplace(@old_list_K, $K)
    @old_dict_K_T[$K] = $T ; @old_dict_K_T[$K] = $T ; @old_dict_K_T[$mixed] = $U ; @old_dict_K_T.pop($K, None)
    @new_T = @old_dict_K_T.setdefault($K, $T) ; @old_dict_K_T.update($dict_K_T) ; @old_dict_K_T |= $dict_K_T
    @old_dict_K_list_int.setdefault($K, []).append($int) ; @new_T = @old_dict_K_T[$K]
    @old_counter_K[$K] += $N ; @old_counter_K.update(Counter($iter_K)) ; @old_groups_K[$K].append($T)
    @old_set_K.add($K) ; @old_set_K.discard($K) ; @old_set_K.update($iter_K) ; @old_set_K |= $set_K
    @new_T = next(@old_iter_T, $T) ; @new_T = (@old_T := $T) ; assert $bool or $bool ; $any
    @new_bool = @old_mixed is not None and (@old_mixed := $mixed) is None
"""

# Statements of several lines, which are separated by a blank line.
COMPOUND_STATEMENTS = """
if $bool:
    $block

if $any:
    $block

if $bool:
    $block
else:
    $block

if $bool and $bool:
    $block
elif $bool or not $any:
    $block

if $bool:
    @new_T = $T
else:
    @new_T = $T

if $bool:
    @old_T = $U

if @old_mixed is not None:
    $block

if not @old_mixed:
    $exit

if $rare:
    $exit

if $rare:
    raise ValueError($mixed)

if $rare:
    del @old_T

if not $rare:
    @new_T = $T

if $rare:
    LOG.append($T)

if $rare:
    TOTALS[$str] = len(LOG) + len(TOTALS)
@new_int = TOTALS.get($str, len(LOG))

if $rare:
    set_threshold($number)
@new_number = threshold

for @item_T in $iter_T:
    $loop

for @item_T in $iter_T:
    $loop

for @item_T in $iter_T:
    $emit

for @item_T in @old_list_T:
    $loop

for @item_T in $iter_T:
    $loop
else:
    $block

for @item_N in $iter_N:
    @old_N += @item_N

for @item_T in $iter_T:
    @old_U = $$U

for @item_T in $iter_T:
    @old_list_U.append($$U)

for @item_K in $iter_K:
    @old_counter_K[@item_K] += 1

for @item_K in $iter_K:
    @old_dict_K_N[@item_K] = @old_dict_K_N.get(@item_K, 0) + $$N

for @index_int, @item_T in enumerate($iter_T):
    $loop

for @left_T, @right_U in zip($iter_T, $iter_U):
    $loop

for @key_K, @item_T in @old_dict_K_T.items():
    $loop

for @word_str, @count_int in $iter_pair:
    $loop

@new_mixed = None
for @item_K in $iter_K:
    if @new_mixed is None or @item_K > @new_mixed:
        @new_mixed = @item_K

@index_int = $small
while @index_int < 4 and $$bool:
    @index_int += 1
    $loop

while @old_list_T:
    @item_T = @old_list_T.pop()
    $loop
else:
    $block

try:
    $block
except $exception:
    $block

try:
    @new_N = $N
except $exception as error:
    @new_N = len(str(error))

try:
    $block
except $exception:
    $exit
else:
    $block

try:
    $block
finally:
    $block

def @function_none(@argument_T, @default_K=$K):
    $nested
    return $$U
@new_U = @function_none($T)

def @function_none(@argument_T):
    $nested
    @old_list_T.append(@argument_T)
    return $$U
@new_iter_U = map(@function_none, $iter_T)

@new_N = $N
def @function_none(@argument_N):
    nonlocal @new_N
    @new_N += @argument_N
    return @new_N
@new_list_N = [@function_none(item) + @new_N for item in $iter_N]

@function_none = lambda: $T
$block
@new_T = @function_none()

@new_iter_T = $iter_T
$block
@new_list_T = list(@new_iter_T)

@fields_none = $str.split($separator)
@new_str = @fields_none[0] + @fields_none[1]

match $mixed:
    case int(@item_int) if $$bool:
        $emit
    case 'a' | None:
        pass

match $list_K:
    case [@first_K, *@rest_list_K] if $$bool:
        $block
    case [] | [0] | ['a', _]:
        $exit

match $mixed, $int:
    case (None | 'a' | 1, @item_int):
        @old_int = @item_int
    case (_, 0):
        @old_int = $int

@items_iter_T = iter($iter_T)
@new_T = next(@items_iter_T)
for @item_T in @items_iter_T:
    $loop

@unused_none = ($$T for @item_U in ($iter_U if $bool else $mixed))

@items_none = map(return_argument, @old_dict_K_T)
$block
@new_list_K = list(@items_none)
"""

LOOP_STATEMENTS = ["if $bool:\n    break", "if $bool:\n    continue", "if $any:\n    $emit\n    break"]
CONTEXT_STATEMENTS = [
    "context.counter('group', 'name').increment()",
    "context.counter('group', 'total').increment($int)",
    "context.counter('group', $str).increment($small)",
    "context.counter($str, 'flag').increment($bool)",
    "context.counter('group', 'unused')",
    "@new_int = self.limit + len(self.words)",
    "@new_bool = $str in self.words",
    "@new_T = self.select_value($T, $T)",
    "if $rare:\n    self.limit += 1",
    "if $rare:\n    self.words.append($str)",
]

MUTABLE_GLOBALS = """
LOG = []
TOTALS = {'a': 1}
threshold = 2
def set_threshold(number):
    global threshold
    threshold = number
"""
SHADOWED_BUILTINS = [
    "int = float",
    "max = min",
    "sum = partial(sum, start=1)",
    "str = repr",
    "def len(items):\n    return 2",
    "def abs(number):\n    return -number",
    "sorted = lambda items, key=None, reverse=False: list(items)",
]

# Each helper is a definition, its result type and a call.
HELPERS = [
    ("def {name}(@first_T, @second_K):\n    $nested\n    return $$U", "U", "{name}($T, $K)"),
    ("def {name}(@first_T, *, option=3):\n    if $$bool:\n        return $$U\n    return $$U", "U", "{name}($T)"),
    ("def {name}(@items_list_T):\n    $nested\n    return @items_list_T", "list_T", "{name}($list_T)"),
    (
        "def {name}(@items_list_T):\n    for @item_T in @items_list_T:\n        $nested\n        yield $$U",
        "iter_U",
        "{name}($list_T)",
    ),
    ("{name} = lambda @first_T, *rest: $$U", "U", "{name}($T, $K)"),
]

_METHOD_OUTLINE = """
class Task:
    words = None
    def __init__(self):
        self.limit = 3
        self.words = ['a', 'é']
    def select_value(self, first, second):
        return first if self.limit % 2 else second
    def process(self, key, value, context):
        $body
function = Task().process
"""
_CLOSURE_OUTLINE = """
def create_function(scale, prefix):
    def process(key, value):
        $body
    return process
function = create_function(3, 'é')
"""
# Each outline defines `function`. The other items are its `$emit` and its `$exit`, and its own expressions by type.
OUTLINES = [
    *[("def function(key, value):\n    $body", "yield $key, $any", "return", {})] * 3,
    *[(_METHOD_OUTLINE, "context.write($key, $any)", "return", {})] * 2,
    (_CLOSURE_OUTLINE, "yield $key, $any", "return", {"int": "scale", "str": "prefix"}),
    ("def function(key, value):\n    $body", "yield from [($key, $any)]", "return", {}),
    (
        "def function(key, value):\n    pairs = []\n    $body\n    return pairs",
        "pairs.append(($key, $any))",
        "return pairs",
        {},
    ),
    ("function = lambda key, value: [($$key, $$any) for @item_T in $iter_T] + [($key, $any)]", "", "", {}),
]
