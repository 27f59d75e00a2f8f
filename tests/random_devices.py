"""Seeded descriptions of a device whose one instruction, `op`, is a layer. They vary in spelling, layout and limits."""

import random

from tflite_builder import Model


class Description:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tensors, self.values, self.limits = {}, [], []
        self.is_matrix = self.chance(0.15)
        self.kernel = "1" if self.is_matrix else self.pick("any", "any", "any", "square", "3", "1")
        self.is_local = self.chance(0.25)
        self.block = self.pick(1, 1, 1, 4)
        self.is_grouped = self.block == 1 and self.chance(0.15)
        self.is_raw = self.chance(0.25)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share):
        return self.random.random() < share

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def either(self, a, operator, b):
        return "({} {} {})".format(*self.pick((a, operator, b), (b, operator, a)))

    def value(self, name, dtype):
        if f"{name}: {dtype}" not in self.values:
            self.values.append(f"{name}: {dtype}")
        return name if dtype in ("index", "i32", "bool") else f"i32({name})"

    def tensor(self, name, dtype, dimensions):
        """Lays out (size, subscript) pairs in some order, and returns the access."""
        dimensions = [pair for pair in dimensions if pair[0] != "1"]
        if self.chance(0.5):
            dimensions = self.shuffled(dimensions)
        sizes, subscripts = map(list, zip(*dimensions, strict=True))
        layout = ""
        if len(sizes) > 1 and all(size.isalnum() for size in sizes) and self.chance(0.15):
            sizes[-2:] = [f"{sizes[-2]} * {sizes[-1]}"]
            subscripts[-2:] = [f"({subscripts[-2]}) * {dimensions[-1][0]} + ({subscripts[-1]})"]
        elif len(sizes) > 1 and not self.is_local and self.chance(0.25):
            layout = f" stride [{', '.join(f'{name}_step{i}' for i in range(len(sizes) - 1))}, 1]"
        if not self.is_local and self.chance(0.1):
            layout += " align 16"
        self.tensors[name] = f"{name}: {dtype}[{', '.join(sizes)}]{layout}{' in sram' * self.is_local}"
        return f"{name}[{', '.join(subscripts)}]"

    def channels(self, size, index):
        if self.block == 1:
            return [(size, index)]
        return [(f"{size} / {self.block}", f"{index} / {self.block}"), (str(self.block), f"{index} % {self.block}")]

    def windows(self):
        """The data's two sliding dimensions, and the condition that they are inside."""
        strides = self.pick(("sy", "sx"), ("sy", "sx"), ("step", "step"), None)
        pads = self.pick(("top", "left"), ("top", "left"), ("border", "border"), None)
        dilates = self.chance(0.3)
        self.taps = {"any": ("R", "S"), "square": ("K", "K")}.get(self.kernel, (self.kernel,) * 2)
        if self.is_matrix:
            return [("OH", "h")], []
        dimensions, inside = [], []
        for axis, (size, position, tap) in enumerate([("H", "h", "r"), ("W", "v", "s")]):
            row = self.either(self.value(strides[axis], "index"), "*", position) if strides else position
            if self.kernel != "1":
                row += f" + {tap}" + (f" * {self.value('d' + tap, 'index')}" if dilates else "")
            if pads:
                pad = self.value(pads[axis], "index")
                inside.append(self.pick(f"{row} >= {pad}", f"{row} - {pad} > -1", f"not ({pad} > {row})"))
                inside.append(self.pick(f"{row} - {pad} < {size}", f"{row} <= {size} + {pad} - 1"))
                row += f" - {pad}"
            dimensions.append((size, row))
        return dimensions, self.shuffled(inside)

    def term(self):
        """The product, and the condition under which it counts."""
        rows, inside = self.windows()
        channel = "o / (O / G) * (C / G) + c" if self.is_grouped else "c"
        self.depth = f"C / {self.value('G', 'index')}" if self.is_grouped else "C"
        dtype = self.pick("i8", "i8", "u8", "i16")
        data = self.tensor("x", dtype, rows + self.channels("C", channel))
        depth = [("CG", "c")] if self.is_grouped else self.channels("C", "c")
        weight = (
            f"i32({self.tensor('w', 'i8', [*self.channels('O', 'o'), *zip(self.taps, 'rs', strict=True), *depth])})"
        )
        condition = " and ".join(inside)
        padding = self.pick("element", "factor", "skip") if inside else None
        if padding == "element":
            self.value("fill", dtype)
            data = f"if {condition} then {data} else fill"
        factor = f"i32({data})"
        if self.chance(0.5):
            factor = f"({factor} {self.pick('+', '-')} {self.value('x_zero', self.pick('i32', 'i16'))})"
        if padding == "factor":
            factor = f"(if not ({condition}) then 0 else {factor})"
        return self.either(factor, "*", weight), condition if padding == "skip" else None

    def parameter(self, name, dtype="i32"):
        if self.is_per_tensor and name != "bias":
            return self.value(name, dtype)
        access = self.tensor(name, dtype, [("O", "o")])
        return access if dtype == "i32" else f"i32({access})"

    def epilogue(self, total):
        self.is_per_tensor = self.chance(0.15)
        if self.is_raw:
            return self.either(total, "+", self.parameter("bias")) if self.chance(0.5) else total
        total, scale = self.either(total, "+", self.parameter("bias")), self.parameter("scale")
        shift = self.parameter("shift", self.pick("i32", "i8"))
        value = self.pick(
            f"rescale({total}, {scale}, {shift})",
            f"rescale({total}, {scale}, -{shift})",
            f"round_shift(qmul({scale}, {total}), {shift})",
            f"round_shift(qmul({total} << max({shift}, 0), {scale}), max(-{shift}, 0))",
        )
        zero = self.value("y_zero", self.pick("i32", "i16"))
        clamp = self.pick("before", "after", "after", "saturate")
        if clamp == "saturate":
            return f"i8(max(min({value} + {zero}, 127), -128))"
        dtype = "i32" if clamp == "before" else self.pick("i32", "i8")
        low, high = self.value("low", dtype), self.value("high", dtype)
        value = value if clamp == "before" else self.either(value, "+", zero)
        value = self.pick(
            f"min(max({value}, {low}), {high})",
            f"max({low}, min({high}, {value}))",
            f"(if {value} < {low} then {low} else if {value} > {high} then {high} else {value})",
        )
        return f"i8({self.either(value, '+', zero) if clamp == 'before' else value})"

    def does(self):
        term, condition = self.term()
        results = [("OH", "h"), *[("OW", "v")] * (not self.is_matrix)]
        target = self.tensor("y", "i32" if self.is_raw else "i8", results + self.channels("O", "o"))
        terms = self.shuffled(
            [f"{tap} < {size}" for tap, size in zip("rs", self.taps, strict=True)] + [f"c < {self.depth}"]
        )

        def nest(loops, body):
            return "".join(f"for {loop} {{ " for loop in loops) + body + " }" * len(loops)

        outer = self.shuffled([f"{index} < {size}" for size, index in [*results, ("O", "o")]])
        whole = f"sum[{', '.join(terms)}]({f'if {condition} then {term} else 0' if condition else term})"
        form = self.pick("sum", "scalar", "array")
        total = f"acc[{', '.join(index for _, index in results)}, o]" if form == "array" else "acc"
        update = self.pick(f"{total} += {term}", f"{total} = {term} + {total}")
        update = f"if {condition} {{ {update} }}" if condition else update
        store = f"{target} = {self.epilogue(total)}"
        if form == "sum":
            return nest(outer, f"let acc = {whole}\n{store}")
        if form == "scalar":
            return nest(outer, f"let acc: i32 = 0\n{nest(terms, update)}\n{store}")
        stages = [nest(outer, f"{total} = 0"), nest(self.shuffled(outer + terms), update), nest(outer, store)]
        return "\n".join([f"let acc: i32[{', '.join(size for size, _ in results)}, O]", *stages])

    def text(self):
        does = self.does()
        limits = [f"OH <= {self.pick(1, 3, 4, 100)}", f"O <= {self.pick(8, 12, 1000)}", f"O % {self.pick(2, 4)} == 0"]
        limits += [f"C % {self.pick(4, 8)} == 0"] * (not self.is_grouped) + ["C <= 16"] * self.is_raw
        limits += [f"OW <= {self.pick(2, 5)}", "H * W <= 40"] * (not self.is_matrix)
        limits = [limit for limit in limits if self.chance(0.4)]
        limits += [f"C % {self.block} == 0 and O % {self.block} == 0"] * (self.block > 1)
        limits += ["CG == C / G and C % G == 0 and O % G == 0"] * self.is_grouped
        operands = self.shuffled([*self.tensors.values(), *self.values])
        lines = [
            f'target "random" {{ extends "c" queue unit {"memory sram bytes 20000 row 4" * self.is_local} }}',
            'control fence() { emit "" }',
            f"instr op({', '.join(operands)}) {{",
            *(f"where {limit}" for limit in limits),
            f'does {{\n{does}\n}} queue unit cost 10 emit "" }}',
        ]
        burst = self.pick("", "where n <= 255", "where n % 8 == 0")
        for dtype in ["i8", "u8", "i16", "i32"] * self.is_local:
            for name, to, source in ("get", " in sram", ""), ("put", "", " in sram"):
                lines.append(
                    f"instr {name}_{dtype}(to: {dtype}[n]{to}, from: {dtype}[n]{source}) "
                    f'{{ {burst} does {{ to[i] = from[i] }} queue unit cost n / 8 emit "" }}'
                )
        return "\n".join(lines) + "\n"


def random_model(seed):
    """Returns the model's bytes, its inputs, and the names of its layers."""
    rng, model = random.Random(seed), Model("int8", seed)
    batch, height, width, channels = rng.choice([1, 1, 2]), rng.randint(7, 11), rng.randint(7, 9), rng.randint(1, 5)
    x = model.input([batch, height, width, channels])
    for is_depthwise in False, True:
        taps, stride = [rng.choice([1, 3, 3, 2, 4]) for _ in "yx"], [rng.choice([1, 1, 2]) for _ in "yx"]
        dilation = [1 if step > 1 else rng.choice([1, 1, 2]) for step in stride]
        padding = "SAME" if is_depthwise else rng.choice(["SAME", "SAME", "VALID"])
        multiplier = rng.choice([1, 1, 2]) * is_depthwise
        shape = [1, *taps, channels * multiplier] if multiplier else [rng.randint(2, 13), *taps, channels]
        activation = rng.choice(["NONE", "RELU", "RELU6"])
        x = model.conv(x, shape, stride, dilation, padding, activation, multiplier, per_channel=rng.random() < 0.8)
        height, width = (
            -(-(size - (padding == "VALID") * (count - 1) * gap) // step)
            for size, count, gap, step in zip((height, width), taps, dilation, stride, strict=True)
        )
        channels = shape[3 if multiplier else 0]
    taps = rng.choice([(1, 1), (min(height, 3), min(width, 3))])  # which may leave one pixel, as a dense layer has
    y = model.conv(x, [rng.randint(1, 9), *taps, channels], padding="VALID")
    return model.bytes(y), model.random_inputs(), ["conv_0", "depthwise_0", "conv_1"]
