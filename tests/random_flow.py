"""Seeded graphs of nested loops and branches over integers, each with a NumPy function that does the same.

They swap, repeat and update their values at random, which is what the sharing of memory could get wrong."""

import itertools

import numpy as np

ROWS, COLUMNS = 4, 8
KERNELS = f"""
kernel mix(a: i32[R, C], b: i32[R, C]) -> (y: i32[R, C]) {{
  y[i, j] = 3 * a[i, j] + b[{ROWS - 1} - i, {COLUMNS - 1} - j] + 1
}}
kernel blend(a: i32[R, C], b: i32[R, C]) -> (y: i32[R, C]) {{ y[i, j] = a[i, j] - 5 * b[i, j] }}
kernel is_likely(a: i32[R, C]) -> (y: bool) {{ y = (a[1, 2] >> 3) % 3 != 0 }}
"""
MATRIX = f"i32[{ROWS}, {COLUMNS}]"


def is_likely(a):
    return (a[1, 2] >> 3) % 3 != 0


def updated(a, row, start):
    a = a.copy()
    a[start : start + 1] = row
    return a


class RandomFlow:
    """`lines` is the text, and `python` the same statements, over names that are valid in both."""

    def __init__(self, seed, prefix):
        self.random = np.random.default_rng(seed)
        self.names = (f"{prefix}{number}" for number in itertools.count())
        self.lines, self.python = [], []

    def write(self, depth, line, *python):
        self.lines += ["  " * depth + line] if line else []
        self.python += ["    " * depth + each for each in python]

    def pick(self, values, count):
        """Mostly recent ones, so that the older ones are finished with."""
        return [values[-min(self.random.geometric(0.45), len(values))] for _ in range(count)]

    def call(self, depth, values, counters):
        (a, b), y, kind = self.pick(values, 2), next(self.names), self.random.integers(5)
        if kind == 0:
            self.write(depth, f"{y} = mix({a}, {b})", f"{y} = 3 * {a} + {b}[::-1, ::-1] + 1")
        elif kind == 1:
            self.write(depth, f"{y} = blend({a}, {b})", f"{y} = {a} - 5 * {b}")
        elif kind == 2:
            for part, source, offset in [("top", a, 2 * COLUMNS), ("end", b, 0)]:
                view = f"shape=[2, {COLUMNS}], strides=[{COLUMNS}, 1], offset={offset}"
                self.write(depth, f"{y}_{part} = strided({source}, {view})")
            self.write(depth, f"{y} = concat({y}_top, {y}_end, axis=0)", f"{y} = np.vstack([{a}[2:], {b}[:2]])")
        else:
            start = self.random.choice(counters)
            self.write(depth, f"{y}_row = strided({b}, shape=[1, {COLUMNS}], strides=[0, 1], offset={COLUMNS})")
            self.write(depth, f"{y} = update({a}, {y}_row, {start}, axes=[0])", f"{y} = updated({a}, {b}[1], {start})")
        return [y]

    def condition(self, depth, values):
        name, (a,) = next(self.names), self.pick(values, 1)
        self.write(depth, f"{name} = is_likely({a})", f"{name} = is_likely({a})")
        return name

    def give(self, depth, values, targets):
        given = ", ".join(self.pick(values, len(targets)))
        self.write(depth, f"yield {given}", f"{', '.join(targets)} = {given}")

    def loop(self, depth, values, counters):
        count, t, steps = self.random.integers(1, 4), next(self.names), self.random.integers(1, ROWS + 1)
        results, carried = ([next(self.names) for _ in range(count)] for _ in range(2))
        initial = self.pick(values, count)
        pairs = ", ".join(f"{name} = {value}" for name, value in zip(carried, initial, strict=True))
        python = [f"{', '.join(carried)} = {', '.join(initial)}", f"for {t} in range({steps}):"]
        self.write(depth, f"{', '.join(results)} = for {t} < {steps} ({pairs}) {{", *python)
        inside = self.block(depth + 1, values + carried, [*counters, t])
        if self.random.random() < 0.4:
            name = self.condition(depth + 1, inside)
            self.write(depth + 1, f"while {name}", f"if not {name}: break")
            inside = self.block(depth + 1, inside, [*counters, t])
        self.give(depth + 1, inside, carried)
        self.write(depth, "}", f"{', '.join(results)} = {', '.join(carried)}")
        return results

    def branch(self, depth, values, counters):
        name, results = self.condition(depth, values), [next(self.names) for _ in range(self.random.integers(1, 3))]
        for line, python in [(f"{', '.join(results)} = if {name} {{", f"if {name}:"), ("} else {", "else:")]:
            self.write(depth, line, python)
            self.give(depth + 1, self.block(depth + 1, values, counters), results)
        self.write(depth, "}")
        return results

    def block(self, depth, values, counters):
        for _ in range(self.random.integers(2 if depth == 1 else 0, 4)):
            odds = [0.3, 0.5, 0.2] if depth == 1 else [0.7, 0.15, 0.15] if depth < 4 else [1, 0, 0]
            statement = [self.call, self.loop, self.branch][self.random.choice(3, p=odds)]
            values = values + statement(depth, values, counters)
        return values


def random_graph(seeds):
    """The text of one graph with an output for each seed, and a function from its two inputs to those."""
    lines, python = [], ["def model(a, b):", "    zeros, two = np.zeros_like(a), 2"]
    for seed in seeds:
        flow = RandomFlow(seed, f"v{seed}_")
        last = flow.block(1, ["zeros", "a", "b"], ["two"])[-1]
        flow.write(1, f"y{seed} = reshape({last}, shape=[{ROWS}, {COLUMNS}])", f"y{seed} = {last}")
        lines += flow.lines
        python += flow.python
    scope = {"np": np, "is_likely": is_likely, "updated": updated}
    exec("\n".join([*python, f"    return [{', '.join(f'y{seed}' for seed in seeds)}]"]), scope)
    head = f"graph net(a: {MATRIX}, b: {MATRIX}) -> ({', '.join(f'y{seed}: {MATRIX}' for seed in seeds)}) {{"
    constants = [f"  const zeros: {MATRIX} = {[0] * (ROWS * COLUMNS)}", "  const two: i32 = 2"]
    return "\n".join([KERNELS, head, *constants, *lines, "}"]), scope["model"]
