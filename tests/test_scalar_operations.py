"""Every operation on every type, on extreme values: compiled C against NumPy, Python's integers and the interpreter."""

import itertools
import math
import operator

import numpy as np
import pytest

INTEGERS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)}
FLOATS = {"f32": np.dtype("f4"), "f64": np.dtype("f8")}
TYPES = {**INTEGERS, **FLOATS, "bool": np.dtype(bool)}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# Without the precompiled header, which was not made for these flags.
SANITIZED = {"CFLAGS": "-O2 -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all", "CPATH": ""}


def extremes(dtype):
    if dtype.kind == "b":
        return [False, True]
    if dtype.kind == "f":
        info = np.finfo(dtype)
        small = [0.0, -0.0, 0.5, -0.5, 0.49999997, 1.0, -1.0, 1.5, 2.5, -2.5, -7.25, 127.9, -128.9, 255.5, 65536.0]
        large = [2.0**23 + 1, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 2.0**64, info.max, info.min]
        return [*small, *large, info.smallest_subnormal, math.inf, -math.inf, math.nan]
    info = np.iinfo(dtype)
    values = {0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, 100, info.max // 2 + 1, info.max - 1, info.max}
    return sorted(value for value in values | {info.min, info.min + 1} if info.min <= value <= info.max)


def convert(value, dtype):
    """A cast, as docs/language.md defines it."""
    if dtype.kind in "fb":
        return np.array(value).astype(dtype)[()]
    info = np.iinfo(dtype)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(info.min, min(info.max, value)))
    return (int(value) - info.min) % 2**info.bits + info.min


def shift_rounding(value, amount, ties_away):
    return (value + 2**amount // 2 - (ties_away and value < 0 and amount > 0)) >> amount


def integer_operations(name):
    bits = TYPES[name].itemsize * 8
    operations = {
        "A + B": operator.add,
        "A - B": operator.sub,
        "A * B": operator.mul,
        "A / B": lambda a, b: a // b if b else 0,
        "A % B": lambda a, b: a % b if b else 0,
        "A / 4": lambda a, b: a // 4,
        "A % 7": lambda a, b: a % 7,
        "div_trunc(A, B)": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0,
        "min(A, B)": min,
        "max(A, B)": max,
        "A & B": operator.and_,
        "A | B": operator.or_,
        "A ^ B": operator.xor,
        "A << B": lambda a, b: a << (b if 0 <= b < bits else bits),
        "A >> B": lambda a, b: a >> (b if 0 <= b < bits else bits),
        "A << 3": lambda a, b: a << 3,
        "(A + B) >> 1": lambda a, b: convert(a + b, TYPES[name]) >> 1,
        "-A": lambda a, b: -a,
        "~A": lambda a, b: ~a,
        "abs(A)": lambda a, b: abs(a),
    }
    if name == "i32":
        operations["clz(A)"] = lambda a, b: 32 - (a % 2**32).bit_length()
        operations["qmul(A, B)"] = lambda a, b: min((a * b + 2**30) >> 31, 2**31 - 1)
        operations["round_shift(A, B)"] = lambda a, b: shift_rounding(a, max(0, min(31, b)), True)
        operations["mul_high_add(A, B, B)"] = lambda a, b: (a * b >> 32) + b
        for function, away in ("rescale", True), ("rescale_up", False):
            for text, amount in ("1", lambda b: 1), ("9", lambda b: 9), ("B", lambda b: max(1, min(31, b))):
                operations[f"{function}(A, B, {text})"] = lambda a, b, amount=amount, away=away: shift_rounding(
                    (a * b + 2**30) >> 31, amount(b), away
                )
    return operations


def round_ties_away(a):
    whole = np.trunc(a)
    return whole + np.sign(a) if abs(a - whole) >= 0.5 else whole


def float_operations(name):
    real = TYPES[name].type
    binary = {"A + B": np.add, "A - B": np.subtract, "A * B": np.multiply, "A / B": np.divide, "A % B": np.mod}
    binary["pow(A, B)"] = np.float_power  # np.power takes a square root for 0.5, which differs from C at -inf.
    unary = {"-": np.negative, "round": round_ties_away, "erf": math.erf}
    unary |= {f: getattr(np, f) for f in ("abs", "floor", "ceil", "rint", "sqrt", "exp", "log", "tanh", "sin", "cos")}
    operations = {text: lambda a, b, f=f: f(real(a), real(b)) for text, f in binary.items()}
    operations |= {f"{text}(A)": lambda a, b, f=f: f(real(a)) for text, f in unary.items()}
    for f in min, max:
        operations[f"{f.__name__}(A, B)"] = lambda a, b, f=f: math.nan if math.isnan(a) or math.isnan(b) else f(a, b)
    return operations


def operations_on(name):
    """Rows of the text, the type of the result, and the meaning."""
    if name == "bool":
        own = {"A and B": operator.and_, "A or B": operator.or_, "not A": lambda a, b: not a, "A != B": operator.ne}
    else:
        own = integer_operations(name) if name in INTEGERS else float_operations(name)
        own["if A < B then B else A"] = lambda a, b: b if a < b else a
    rows = [(text, name, meaning) for text, meaning in own.items()]
    rows += [(f"A {text} B", "bool", meaning) for text, meaning in COMPARISONS.items() if name != "bool"]
    return rows + [(f"{other}(A)", other, lambda a, b: a) for other in TYPES]


def is_from_the_math_library(text):
    return text.startswith(("exp", "log", "tanh", "erf", "sin", "cos", "pow"))


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize(
    ("target", "mark"), [("c", ""), ("x86-64-v3", "vector"), ("x86-64-v4", "vector"), ("aarch64", "vector")]
)
def test_operations(tenon, name, target, mark):
    pairs = list(itertools.product(extremes(TYPES[name]), repeat=2))
    pairs += pairs[:1] * (-len(pairs) % 16)
    a, b = np.array(pairs, TYPES[name]).T.copy()
    rows = operations_on(name)
    outputs = ", ".join(f"y{n}: {result}[{len(a)}]" for n, (_, result, _) in enumerate(rows))
    body = "\n".join(
        f"for o < {len(a) // 16} {{ {mark} for e < 16 {{ y{n}[16 * o + e] = {text} }} }}"
        for n, (text, _, _) in enumerate(rows)
    )
    body = body.replace("A", "a[16 * o + e]").replace("B", "b[16 * o + e]")
    source = f"kernel k(a: {name}[{len(a)}], b: {name}[{len(a)}]) -> ({outputs}) {{\n{body}\n}}\nschedule k {{ }}\n"
    file = tenon.write("k.tn", source)
    np.save(tenon.folder / "a.npy", a)
    np.save(tenon.folder / "b.npy", b)

    verified = tenon(
        "verify", file, "--target", target, "--input", "a.npy", "--input", "b.npy", env=SANITIZED, status=None
    )
    if "this machine" in verified.stderr:
        pytest.skip(verified.stderr)
    assert verified.returncode == 0, verified.stderr

    found = tenon.run(file, [a, b], "--target", target, outputs=len(rows), env=SANITIZED)
    for (text, result, meaning), values in zip(rows, found, strict=True):
        with np.errstate(all="ignore"):
            expected = np.array(
                [convert(meaning(x.item(), y.item()), TYPES[result]) for x, y in zip(a, b, strict=True)], TYPES[result]
            )
        if is_from_the_math_library(text):
            info = np.finfo(TYPES[result])
            np.testing.assert_allclose(values, expected, rtol=8 * info.eps, atol=info.tiny, err_msg=text)
        else:
            np.testing.assert_array_equal(values, expected, err_msg=text, strict=True)


@pytest.mark.parametrize("target", ["host", "cortex-m55"])
@pytest.mark.parametrize("name", ["i8", "i32", "i64", "f32", "f64"])
def test_combined_comparisons_keep_every_lane(tenon, name, target):
    source = """kernel k(a: T[19]) -> (inside: bool[19], steps: T[19], mixed: T[19]) {
      inside[i] = a[i] > 0 and not a[i] > 4
      steps[i] = if a[i] > 0 then (if a[i] < 5 then a[i] else 7) else 7
      mixed[i] = T((i - 7) % -3) + T((i - 7) / -3)
    }"""
    file = tenon.write("k.tn", source.replace("T", name))
    i = np.arange(19)
    a = (i * 7 % 19 - 9).astype(TYPES[name])
    inside, steps, mixed = tenon.run(file, [a], "--target", target, outputs=3)
    np.testing.assert_array_equal(inside, (a > 0) & (a <= 4))
    np.testing.assert_array_equal(steps, np.where(inside, a, 7))
    np.testing.assert_array_equal(mixed, (i - 7) % -3 + (i - 7) // -3)


@pytest.mark.parametrize("target", ["c", "host"])
def test_negative_indices_round_down(tenon, target):
    file = tenon.write("k.tn", "kernel k(a: i32[5, 3]) -> (y: i32[12]) { y[i] = a[(i - 7) / 3 + 3, (i - 7) % 3] }")
    a = np.arange(15, dtype="i4").reshape(5, 3)
    i = np.arange(12)
    np.testing.assert_array_equal(tenon.run(file, [a], "--target", target), a[(i - 7) // 3 + 3, (i - 7) % 3])


def test_a_float_constant_keeps_nine_digits(tenon):
    file = tenon.write("k.tn", "kernel k(a: f32[1]) -> (y: f32[1]) { y[i] = a[i] * 1000.00006 }")
    assert tenon.run(file, [np.ones(1, "f4")])[0] == np.nextafter(np.float32(1000), np.float32(2000))
