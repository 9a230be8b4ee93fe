"""The library callables and classes that compiled code may use, because using them twice has no visible effect.

Given arguments of plain library types, each callable returns plain library types and changes at most its arguments.
Entries are named by module, so that this file imports none of them.
"""

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import MethodDescriptorType, NoneType

from mapfold.jit.originals import LIBRARY_DIRECTORY, is_original
from mapfold.jit.rules import concatenate, get_slice, transpose_rows
from mapfold.jit.types import BOOL, BYTES, FLOAT, INT, OBJECT, STR, Type

# The names of each module's callables, by the usual type of their result. A guard checks that type.
_FUNCTION_NAMES: dict[str, dict[Type, str]] = {
    "builtins": {
        BOOL: "all any bool",
        INT: "int len ord int.from_bytes",
        FLOAT: "float float.fromhex",
        STR: "ascii bin chr format hex oct repr str",
        BYTES: "bytes bytes.fromhex",
        OBJECT: "abs bytearray complex dict divmod enumerate filter frozenset iter list map max min next pow range "
        "reversed round set slice sorted sum tuple zip dict.fromkeys str.maketrans bytes.maketrans",
    },
    "operator": {
        BOOL: "contains eq ge gt le lt ne not_ truth",
        OBJECT: "abs add and_ concat delitem floordiv getitem iadd iand ifloordiv ilshift imod imul index invert ior "
        "ipow irshift isub itemgetter itruediv ixor lshift mod mul neg or_ pos pow rshift setitem sub truediv xor",
    },
    "math": {
        BOOL: "isclose isfinite isinf isnan",
        INT: "ceil floor gcd isqrt lcm trunc",
        FLOAT: "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees dist erf erfc exp exp2 expm1 "
        "fabs fma fmod fsum gamma hypot ldexp lgamma log log10 log1p log2 pow radians remainder sin sinh sqrt tan tanh",
        OBJECT: "comb factorial frexp modf perm prod sumprod",
    },
    "base64": {
        BYTES: "b16decode b16encode b32decode b32encode b64decode b64encode urlsafe_b64decode urlsafe_b64encode"
    },
    "binascii": {INT: "crc32", BYTES: "hexlify unhexlify"},
    "bisect": {INT: "bisect bisect_left bisect_right", OBJECT: "insort insort_left insort_right"},
    "calendar": {BOOL: "isleap", INT: "timegm"},
    "collections": {OBJECT: "Counter OrderedDict defaultdict deque"},
    "csv": {OBJECT: "reader"},
    "datetime": {
        OBJECT: "date datetime time timedelta timezone date.fromisoformat date.fromordinal date.fromtimestamp "
        "date.strptime datetime.combine datetime.fromisoformat datetime.fromordinal datetime.fromtimestamp "
        "datetime.strptime time.fromisoformat"
    },
    "decimal": {OBJECT: "Decimal"},
    "fractions": {OBJECT: "Fraction"},
    "functools": {OBJECT: "reduce"},
    "hashlib": {OBJECT: "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha3_256 sha512"},
    "heapq": {OBJECT: "heapify heappop heappush heappushpop heapreplace nlargest nsmallest"},
    "html": {STR: "escape unescape"},
    "io": {OBJECT: "BytesIO StringIO"},
    "ipaddress": {OBJECT: "IPv4Address IPv4Network IPv6Address IPv6Network ip_address ip_network"},
    "itertools": {
        OBJECT: "accumulate batched chain chain.from_iterable combinations combinations_with_replacement compress "
        "dropwhile groupby islice pairwise permutations product starmap takewhile zip_longest"
    },
    "json": {STR: "dumps", OBJECT: "loads"},
    "os.path": {STR: "basename dirname join normpath", OBJECT: "split splitext"},
    "re": {STR: "escape sub", OBJECT: "compile findall finditer fullmatch match search split subn"},
    "statistics": {OBJECT: "fmean mean median median_high median_low mode pstdev pvariance quantiles stdev variance"},
    "string": {STR: "capwords"},
    "struct": {BYTES: "pack", OBJECT: "unpack unpack_from"},
    "time": {OBJECT: "strptime"},
    "unicodedata": {STR: "category name normalize", INT: "combining"},
    "urllib.parse": {
        STR: "quote quote_plus unquote unquote_plus urlencode urljoin",
        OBJECT: "parse_qs parse_qsl urlparse urlsplit",
    },
    "zlib": {INT: "adler32 crc32", BYTES: "compress decompress"},
}
_IMMUTABLE_CLASS_NAMES = {
    "builtins": "bool bytes complex float int range str",
    "datetime": "date datetime time timedelta timezone",
    "decimal": "Decimal",
    "fractions": "Fraction",
    "ipaddress": "IPv4Address IPv4Network IPv6Address IPv6Network",
    "re": "Pattern RegexFlag",
    "struct": "Struct",
    "uuid": "UUID",
    "zoneinfo": "ZoneInfo",
}
_ATTRIBUTE_NAMES = {
    BOOL: "is_global is_loopback is_multicast is_private is_reserved",
    INT: "day days hour isoweekday microsecond minute month second seconds toordinal weekday year",
    FLOAT: "timestamp total_seconds",
    STR: "decode fragment hexdigest isoformat netloc path query scheme strftime",
    BYTES: "digest encode",
}
_ATTRIBUTE_TYPES = {name: result for result, names in _ATTRIBUTE_NAMES.items() for name in names.split()}
# These read the clock, reach the interpreter's frames or change a cache that is visible.
_DENIED_ATTRIBUTE_PREFIXES = ("_", "gi_", "now", "today", "utcnow", "clear_cache")
_CONTAINER_CLASSES = (dict, frozenset, list, set, tuple)


def find_result_type(function: object) -> Type | None:
    """Return the usual type of the result of `function`, or None if compiled code must not call it."""
    if isinstance(function, MethodDescriptorType):
        owner = function.__objclass__
        is_allowed = (owner in _CONTAINER_CLASSES or is_immutable_class(owner)) and is_allowed_attribute(
            function.__name__
        )
        return get_attribute_type(function.__name__) if is_allowed else None
    return _resolve_functions(_list_loaded_modules()).get(function) if is_original(function) else None


def is_allowed_attribute(name: str) -> bool:
    """Return whether compiled code may read or call the attribute `name` of an opaque object."""
    return not name.startswith(_DENIED_ATTRIBUTE_PREFIXES)


def get_attribute_type(name: str) -> Type:
    """Return the usual type of the attribute `name`, or of its result if it is a method."""
    return _ATTRIBUTE_TYPES.get(name, OBJECT)


def is_immutable_class(value_class: type) -> bool:
    """Return whether no instance of exactly `value_class` can be changed, or contains anything that can."""
    if value_class is NoneType:
        return True
    return value_class in _resolve_immutable_classes(_list_loaded_modules())


def is_immutable(value: object) -> bool:
    """Return whether `value` consists only of immutable library objects."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_immutable, value))
    time_zone = getattr(value, "tzinfo", None) if type(value).__module__ == "datetime" else None
    return is_immutable_class(type(value)) and (time_zone is None or is_immutable(time_zone))


def _list_loaded_modules() -> frozenset[str]:
    return frozenset(sys.modules.keys() & _MODULE_NAMES)


_MODULE_NAMES = {*_FUNCTION_NAMES, *_IMMUTABLE_CLASS_NAMES}


@lru_cache(maxsize=1)
def _resolve_functions(module_names: frozenset[str]) -> dict[object, Type]:
    result_types: dict[object, Type] = {get_slice: OBJECT, transpose_rows: OBJECT, concatenate: STR}
    for module_name in module_names:
        for result_type, names in _FUNCTION_NAMES.get(module_name, {}).items():
            result_types |= dict.fromkeys(_iter_definitions(module_name, names), result_type)
    return result_types


@lru_cache(maxsize=1)
def _resolve_immutable_classes(module_names: frozenset[str]) -> set[object]:
    return {
        definition
        for module_name in module_names
        for definition in _iter_definitions(module_name, _IMMUTABLE_CLASS_NAMES.get(module_name, ""))
    }


def _iter_definitions(module_name: str, names: str) -> Iterator[object]:
    """Yield the objects that `names` denote in a module, except those that a program has replaced."""
    module = sys.modules[module_name]
    if not (getattr(module, "__file__", None) or LIBRARY_DIRECTORY).startswith(LIBRARY_DIRECTORY):
        return
    for name in names.split():
        definition: object = module
        for attribute in name.split("."):
            definition = getattr(definition, attribute, None)
        if callable(definition) and is_original(definition):
            yield definition
