"""The functions of the C math library that CPython itself calls, so that results agree to the last bit."""

from mapfold.native.language import c_function


@c_function
def floor(value: float) -> float: ...


@c_function
def ceil(value: float) -> float: ...


@c_function
def rint(value: float) -> float: ...


@c_function
def sqrt(value: float) -> float: ...


@c_function
def exp(value: float) -> float: ...


@c_function
def log(value: float) -> float: ...


@c_function
def log2(value: float) -> float: ...


@c_function
def log10(value: float) -> float: ...


@c_function
def sin(value: float) -> float: ...


@c_function
def cos(value: float) -> float: ...


@c_function
def tan(value: float) -> float: ...


@c_function
def asin(value: float) -> float: ...


@c_function
def acos(value: float) -> float: ...


@c_function
def atan(value: float) -> float: ...


@c_function
def tanh(value: float) -> float: ...


@c_function
def atan2(y: float, x: float) -> float: ...


@c_function
def copysign(magnitude: float, sign: float) -> float: ...


@c_function
def fmod(dividend: float, divisor: float) -> float: ...


@c_function
def fma(left: float, right: float, addend: float) -> float: ...


@c_function
def pow(base: float, exponent: float) -> float: ...
