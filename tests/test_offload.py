"""Random layers of each form that `offload` takes, in random tiles and the rules', against the interpreter."""

import random

import pytest
from test_accelerators import FAST, MOCKED_WREN, name_of, target_of

BYTES = 1 << 15


def tensor(name, shape, rng, scale="", type="i8"):
    """A stage that fills a local tensor from the kernel's input."""
    indices = [f"{name}{axis}" for axis in range(len(shape))]
    position = " + ".join(f"{rng.randrange(1, 200, 2)} * {index}" for index in indices)
    value = f"a[({position}) % {BYTES}]"
    value = {"i8": value, "i32": f"i32({value}) * 300", "f32": f"(f32({value}) + 200.0) * {scale}"}[type]
    return f"let {name}: {type}{list(shape)}; {name}[{', '.join(indices)}] = {value}"


def finish(rng, total, channels, terms, stages):
    """Returns the type of the results, their extra axis if any, and their value."""
    kind = rng.choice(["sums", "one scale", "scales", "scales", "relu", "brackets"])
    if kind == "sums":
        return "i32", [], total
    unit = f"{0.00003 / terms**0.5:.10f}"
    stages.append(tensor("bias", [2, channels], rng, type="i32"))
    stages.append(tensor("scale", [channels], rng, unit, "f32"))
    total = f"bias[{'side' if kind == 'brackets' else 0}, o] + {total}"
    total = f"max({total}, 0)" if kind == "relu" else total
    return (
        "i8",
        [2] * (kind == "brackets"),
        f"i8(rint(f32({total}) * {'0.002' if kind == 'one scale' else 'scale[o]'}))",
    )


def window_layer(rng):
    height, width = rng.choice([(1, 1), (3, 3), (7, 7), (5, 9), (2, 37), (14, 6)])
    rows, columns, stride = rng.randint(1, 3), rng.randint(1, 3), rng.randint(1, 2)
    form = rng.choice(["dense", "dense", "depthwise", "depthwise", "grouped", "pool"])
    channels = rng.choice([3, 8, 16, 24, 32, 48, 70])
    outputs = rng.choice([5, 16, 24, 40]) if form == "dense" else channels
    inputs = {"dense": channels, "grouped": rng.choice([1, 4, 16])}.get(form)
    if form == "grouped":
        groups, each = rng.randint(2, 6), rng.choice([2, 4, 16, 24])
        channels, outputs = groups * inputs, groups * each
    image, planar = [2, stride * height + rows, stride * width + columns], rng.random() < 0.3
    stages = [tensor("x", [channels, *image] if planar else [*image, channels], rng)]
    pixel, channel = f"n, {stride} * h + r, {stride} * v + s", "c" if form == "dense" else "o"
    channel = f"o / {each} * {inputs} + c" if form == "grouped" else channel
    term = f"i32(x[{channel}, {pixel}])" if planar else f"i32(x[{pixel}, {channel}])"
    if form != "pool":
        stages.append(tensor("w", [outputs, rows, columns, *[inputs] * bool(inputs)], rng))
        term += f" * i32(w[o, r, s{', c' * bool(inputs)}])"
    total = f"sum[r < {rows}, s < {columns}{f', c < {inputs}' * bool(inputs)}]({term})"
    type, extra, value = finish(rng, total, outputs, rows * columns * (inputs or 1), stages)
    axes = [("n", 2), ("h", height), ("v", width)]
    axes.insert(rng.choice([0, 3, 3]), ("o", outputs))
    names, shape = [name for name, _ in axes], [extent for _, extent in axes]
    return f"{type}{extra + shape}", "; ".join([*stages, f"y[{', '.join(['side'] * len(extra) + names)}] = {value}"])


def elementwise_layer(rng):
    height, width, channels = rng.randint(1, 9), rng.choice([1, 7, 20, 33]), rng.choice([3, 16, 24, 64, 80])
    margin, planar = rng.randint(0, 1), rng.random() < 0.4
    stages = [tensor("x", [channels, height, width] if planar else [height, width + margin, channels], rng)]
    value = "x[o, h, v]" if planar else f"x[h, v + {margin}, o]"
    if rng.random() < 0.6:
        stages.append(tensor("z", [channels, height, width] if planar else [height, width, channels], rng))
        other = "z[o, h, v]" if planar else "z[h, v, o]"
        terms = f"i32({value}) * {rng.randint(1, 300)} - i32({other}) * {rng.randint(1, 127)}"
        value = f"i8(rint(f32({rng.randint(-999, 999)} + {terms}) * 0.004))"
    return f"i8[{height}, {width}, {channels}]", "; ".join([*stages, f"y[h, v, o] = {value}"])


def kernel_text(number, result, body, steps):
    text = f"kernel k{number}(a: i8[{BYTES}]) -> (y: {result}) {{ {body} }}\n"
    return text + (f"schedule k{number} {{ {steps} }}\n" if steps else "")


def check_layers(tenon, target, seed, count):
    rng, kernels = random.Random(seed), []
    while len(kernels) < count:
        result, body = rng.choice([window_layer, window_layer, elementwise_layer])(rng)
        steps = f"offload(y, {[rng.randint(1, 4) for _ in range(3)]}, panel={rng.choice([1, 1, 2])}, "
        steps += f"weights={rng.choice(['keep', 'stream'])}, copies={rng.choice([1, 2, 2, 3])}, "
        steps += f"data={rng.choice(['pack', 'gather', 'gather'])})"
        text = kernel_text(len(kernels), result, body, steps if rng.random() < 0.7 else None)
        shown = tenon("show", tenon.write("k.tn", text), "--target", target, "--stage", "lowered", status=None)
        assert shown.returncode == 0 or "cannot offload(" in shown.stderr or "use smaller tiles" in shown.stderr, text
        kernels += [(result, text)] * ("fence()" in shown.stdout)
    outputs = ", ".join(f"y{number}: {result}" for number, (result, _) in enumerate(kernels))
    calls = "; ".join(f"y{number} = k{number}(a)" for number in range(count))
    graph = f"graph all(a: i8[{BYTES}]) -> ({outputs}) {{ {calls} }}"
    tenon("verify", tenon.write("all.tn", "".join(text for _, text in kernels) + graph), "--target", target, env=FAST)


@pytest.mark.parametrize(
    ("target", "count"), [("gemmini", 16), ("gemmini-small", 6), ("vta", 6), (MOCKED_WREN, 4)], ids=name_of
)
def test_random_layers(tenon, target, count):
    check_layers(tenon, target_of(tenon, target), 0, count)


@pytest.mark.parametrize(("target", "blocks"), [("gemmini:DIM=8", 12), ("gemmini", 6)])
def test_a_transposition_loads_whole_blocks_across_the_rows_of_its_planes(tenon, target, blocks):
    """A tile takes two loads, and the second starts within a row."""
    text = f"""
        kernel k(x: i8[3, 3, 7, 18]) -> (y: i8[3, 7, 18, 3]) {{ y[n, h, v, c] = x[c, n, h, v] }}
        schedule k {{ offload(y, [{blocks}, 1, 1]) }}"""
    file = tenon.write("k.tn", text)
    assert "in workspace" not in tenon("show", file, "--target", target, "--stage", "lowered").stdout
    tenon("verify", file, "--target", target, env=FAST)


def test_the_device_copies_the_rows_that_strips_keep(tenon):
    text = """
        kernel widen(x: i8[18, 16]) -> (y: i8[18, 16, 32]) { y[h, v, c] = x[h, v] * i8(c) }
        kernel narrow(x: i8[18, 16, 32]) -> (y: i8[16, 16]) { y[h, v] = max[r < 3, c < 32](x[h + r, v, c] >> i8(r)) }
        graph g(x: i8[18, 16]) -> (y: i8[16, 16]) { t = widen(x); y = narrow(t) }"""
    words = [tenon.write("g.tn", text), "--target", "gemmini", "--workspace-limit", 4096]
    assert "mvout" in tenon("show", *words, "--stage", "lowered").stdout
    tenon("verify", *words, env=FAST)
