"""Random kernels in index notation, as users write them. NumPy works out each expression as its text is made."""

import functools
from dataclasses import dataclass

import numpy as np

from tests.campaign.model import MOST_ELEMENTS, Model, float_error, grow, require, within

MOST_TERMS = 4_000_000

TYPES = {"f32": np.float32, "i8": np.int8, "u8": np.uint8, "i16": np.int16, "u16": np.uint16, "i32": np.int32}
TYPE_NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}
OPERATIONS = {"{} + {}": np.add, "{} - {}": np.subtract, "{} * {}": np.multiply}
OPERATIONS |= {"min({}, {})": np.minimum, "max({}, {})": np.maximum}
BIT_OPERATIONS = {"{} & {}": np.bitwise_and, "{} | {}": np.bitwise_or, "{} ^ {}": np.bitwise_xor}


@dataclass
class Term:
    """`value` has an axis for each index of its stage, which is 1 long if the term does not depend on that index."""

    text: str
    value: np.ndarray


def declaration(name, array):
    return f"{name}: {TYPE_NAMES[array.dtype]}{list(array.shape)}"


def cast(term, dtype):
    if term.value.dtype == dtype:
        return term
    return Term(f"{TYPE_NAMES[np.dtype(dtype)]}({term.text})", term.value.astype(dtype))


def combine(pattern, function, *terms):
    return Term(f"({pattern.format(*(term.text for term in terms))})", function(*(term.value for term in terms)))


def where(guard, term, padding=0):
    return combine(f"if {{}} then {{}} else {padding}", lambda holds, a: np.where(holds, a, padding), guard, term)


def subscript_list(indices):
    return f"[{', '.join(index.text for index in indices)}]"


def indices_of(extents):
    grids = np.meshgrid(*map(np.arange, extents), indexing="ij", sparse=True)
    return [Term(name, grid) for name, grid in zip("ijklmn", grids, strict=False)]


class Kernel:
    """A layer is a function of this, a generator and a tensor's name. It returns its stage's indices and value."""

    def __init__(self, rng):
        self.is_float = rng.chance(0.5)
        self.arrays, self.inputs, self.constants, self.outputs, self.stages = {}, [], [], [], {}
        self.reads, self.locals = [], {}  # of the layer being made; a local has the statements that fill it
        self.readable = [self.operand(rng, rng.shape(channel_axis=3)[-3:], constant=False)]

    def operand(self, rng, shape, dtype=None, constant=None, gain=1):
        dtype = dtype or (np.float32 if self.is_float else TYPES[rng.pick("i8", "i8", "i8", "u8", "i16", "u16", "i32")])
        name = f"t{len(self.arrays)}"
        self.arrays[name] = rng.values(shape, dtype) * dtype(gain if self.is_float else 1)
        (self.constants if (rng.chance(0.5) if constant is None else constant) else self.inputs).append(name)
        return name

    def read(self, name, subscripts):
        self.reads.append(name)
        positions = tuple(subscript.value for subscript in subscripts)
        value = np.take(self.arrays[name], np.ravel_multi_index(positions, self.arrays[name].shape, mode="clip"))
        return Term(name + subscript_list(subscripts), value)

    def read_new(self, rng, indices, **options):
        return self.read(self.operand(rng, [index.value.size for index in indices], **options), indices)

    def local(self, indices, value, statements):
        """`statements` has `{0}` for its name."""
        shape, name = [index.value.size for index in indices], f"t{len(self.arrays)}"
        require(np.prod(shape) <= MOST_ELEMENTS)
        self.arrays[name] = np.broadcast_to(value, shape + [1] * (value.ndim - len(shape))).reshape(shape)
        self.locals[name] = statements.replace("{0}", name)
        return name

    def define(self, indices, term):
        return self.local(indices, term.value, f"{{0}}{subscript_list(indices)} = {term.text}")

    def reduce(self, rng, name, indices, terms, term, guard=None):
        """As an expression, or as loops of updates in any order. Where `guard` fails, the term is 0."""
        guarded = where(guard, term) if guard else term
        whole = reduced(name, terms, guarded)
        if name != "sum" or rng.chance(0.65):
            return whole
        element = f"{{0}}{subscript_list(indices)}"
        nest = f"if {guard.text} {{ {element} += {term.text} }}" if guard else f"{element} += {term.text}"
        for index in rng.pick((indices + terms)[::-1], rng.sample(indices + terms, len(indices + terms))):
            nest = f"for {index.text} < {index.value.size} {{ {nest} }}"
        return self.read(self.local(indices, whole.value, f"{element} = 0\n  {nest}"), indices)

    def add_layer(self, layer, rng, x):
        self.reads, self.locals = [], {}
        indices, term = layer(self, rng, x)
        for _ in range(rng.pick(0, 0, 1, 1, 2)):
            term = further_operation(self, rng, indices, term)
        if not self.is_float and rng.chance(0.5):
            term = cast(term, rng.choice([dtype for dtype in TYPES.values() if dtype != np.float32]))
        y = term.text.removesuffix(subscript_list(indices))
        y = y if y in self.locals else self.define(indices, term)
        lines = [f"let {declaration(name, self.arrays[name])}" for name in self.locals if name != y]
        reads = dict.fromkeys(name for name in self.reads if name not in self.locals)
        self.stages[y] = "\n  ".join([*lines, *self.locals.values()]), reads
        self.readable.append(y)
        self.outputs = [*(name for name in self.outputs if name != x or rng.chance(0.1)), y]

    def signature(self, inputs, outputs):
        lists = (", ".join(declaration(name, self.arrays[name]) for name in names) for names in (inputs, outputs))
        return "({}) -> ({})".format(*lists)

    def as_one_kernel(self):
        """Returns the text, and the names of its inputs."""
        inputs = self.inputs + self.constants
        lines = [f"let {declaration(y, self.arrays[y])}" for y in self.stages if y not in self.outputs]
        lines += [text for text, _ in self.stages.values()]
        return f"kernel stages{self.signature(inputs, self.outputs)} {{\n  " + "\n  ".join(lines) + "\n}\n", inputs

    def as_graph(self):
        text = "".join(
            f"kernel make_{y}{self.signature(reads, [y])} {{\n  {stage}\n}}\n"
            for y, (stage, reads) in self.stages.items()
        )
        lines = [f"const {declaration(c, self.arrays[c])} = {self.arrays[c].tolist()}" for c in self.constants]
        lines += [f"{y} = make_{y}({', '.join(reads)})" for y, (_, reads) in self.stages.items()]
        text += f"graph net{self.signature(self.inputs, self.outputs)} {{\n  " + "\n  ".join(lines) + "\n}\n"
        return text, self.inputs


def further_operation(g, rng, indices, term):
    dtype, kind = term.value.dtype, rng.pick("operand", "operand", "operand", "select", "function", "function")
    if kind == "function" and g.is_float:
        functions = {"tanh({})": np.tanh, "exp(-abs({}))": lambda a: np.exp(-abs(a)), "-{}": np.negative}
        return combine(*rng.choice(list(functions.items())), term)
    if kind == "function":
        n = rng.randint(1, 7)
        functions = {f"{{}} >> {n}": lambda a: a >> n, f"{{}} << {n}": lambda a: a << n, "~{}": np.invert}
        functions |= {f"{{}} / {n}": lambda a: a // n, f"{{}} % {n}": lambda a: a % n}
        functions |= {f"min(max({{}}, {n}), 127)": lambda a: np.clip(a, n, 127)}
        return combine(*rng.choice(list(functions.items())), term)
    other = cast(g.read_new(rng, rng.sample(indices, rng.randint(1, len(indices)))), dtype)
    if kind == "select":
        return combine("if {1} > 1 then {0} else {1}", lambda a, b: np.where(b > 1, a, b), term, other)
    operations = OPERATIONS if g.is_float else OPERATIONS | BIT_OPERATIONS
    return combine(*rng.choice(list(operations.items())), *rng.sample([term, other], 2))


def reduced(name, terms, term):
    ranges = ", ".join(f"{index.text} < {index.value.size}" for index in terms)
    axes = tuple(range(-len(terms), 0))
    if name == "sum":
        value = term.value.sum(axes, term.value.dtype, keepdims=True)
    else:
        value = getattr(np, name)(term.value, axes, keepdims=True)
    return Term(f"{name}[{ranges}]({term.text})", value)


def moved(g, rng, x):
    """Transposed, and along some axes reversed, strided, repeated or rotated."""
    shape = g.arrays[x].shape
    forms = [
        rng.pick(
            *[(n, "{}", lambda i: i)] * 5,
            (n, f"{n - 1} - {{}}", lambda i, n=n: n - 1 - i),
            ((n + 1) // 2, "2 * {}", lambda i: 2 * i),
            (2 * n, "{} / 2", lambda i: i // 2),
            (n, f"({{}} + 1) % {n}", lambda i, n=n: (i + 1) % n),
        )
        for n in shape
    ]
    order = rng.pick(list(range(len(shape))), rng.order(len(shape)))
    indices = indices_of([forms[axis][0] for axis in order])
    return indices, g.read(x, [combine(*form[1:], indices[order.index(axis)]) for axis, form in enumerate(forms)])


def widened(g, term):
    return term if g.is_float else cast(term, np.int32)


def inside(positions, lengths):
    texts = [f"{at.text} >= 0 and {at.text} < {length}" for at, length in zip(positions, lengths, strict=True)]
    values = [(at.value >= 0) & (at.value < length) for at, length in zip(positions, lengths, strict=True)]
    return Term(" and ".join(texts), functools.reduce(np.logical_and, values))


def shifted(index, amount):
    return combine(f"{{}} - {amount}", lambda i: i - amount, index) if amount else index


def windowed(g, rng, x, subscripts, pads):
    """`x` with `pads[axis]` zeros before and after each of those axes: read from a copy, or with a guard.

    Returns the read and the guard."""
    shape = g.arrays[x].shape

    def guarded_read(positions):
        positions = [shifted(at, pads[axis][0]) if axis in pads else at for axis, at in enumerate(positions)]
        return g.read(x, positions), inside([positions[axis] for axis in pads], [shape[axis] for axis in pads])

    if not any(map(any, pads.values())):
        return g.read(x, subscripts), None
    if rng.chance(0.5):
        return guarded_read(subscripts)
    indices = indices_of([size + sum(pads.get(axis, ())) for axis, size in enumerate(shape)])
    data, guard = guarded_read(indices)
    return g.read(g.define(indices, where(guard, data, padding=rng.pick(0, 0, 0, 1))), subscripts), None


def strided(index, stride, tap):
    return combine(f"{stride} * {{}} + {{}}", lambda i, k: stride * i + k, index, tap)


def multiplied(g, rng, data, guard, weights):
    """Returns the product, and the guard unless that went onto the data."""
    if guard and rng.chance(0.5):
        data, guard = where(guard, data), None
    return combine("{} * {}", np.multiply, *rng.sample([widened(g, data), widened(g, weights)], 2)), guard


def weight_type(g, rng):
    return None if g.is_float else rng.pick(np.int8, np.int8, np.int8, np.uint8, np.int16)


def stencil(g, rng, x):
    """A padded window along one axis: a depthwise convolution or a pool."""
    shape, taps, stride = list(g.arrays[x].shape), rng.randint(2, 5), rng.pick(1, 1, 2)
    axis, before = rng.randrange(len(shape)), rng.randrange(taps)
    shape[axis] = (shape[axis] + stride - 1) // stride
    *indices, tap = indices_of([*shape, taps])
    subscripts = [*indices[:axis], strided(indices[axis], stride, tap), *indices[axis + 1 :]]
    data, guard = windowed(g, rng, x, subscripts, {axis: (before, taps - 1 - before)})
    if rng.chance(0.4):
        return indices, g.reduce(rng, rng.pick("max", "min", "sum"), indices, [tap], data, guard)
    weights = g.read_new(rng, rng.pick([tap], [tap, indices[-1]]), dtype=weight_type(g, rng), gain=0.3)
    return indices, g.reduce(rng, "sum", indices, [tap], *multiplied(g, rng, data, guard, weights))


def conv(g, rng, x):
    """With channels last or first, and the weights' axes in any order."""
    shape, (sizes, strides, _) = g.arrays[x].shape, rng.window()
    require(len(shape) == 3)
    channel_axis, pads = rng.pick(2, 2, 2, 0), rng.pick([0, 0], *[[size // 2 for size in sizes]] * 3)
    axes = [axis for axis in range(3) if axis != channel_axis]
    result = [(shape[axes[n]] + 2 * pads[n] - sizes[n]) // strides[n] + 1 for n in (0, 1)]
    result.insert(channel_axis, rng.channels())
    extents = [*result, *sizes, shape[channel_axis]]
    require(min(extents) > 0 and np.prod(extents) <= MOST_TERMS)
    indices, terms = indices_of(extents)[:3], indices_of(extents)[3:]
    subscripts = [strided(indices[axes[n]], strides[n], terms[n]) for n in (0, 1)]
    subscripts.insert(channel_axis, terms[2])
    data, guard = windowed(g, rng, x, subscripts, {axis: (pad, pad) for axis, pad in zip(axes, pads, strict=True)})
    order, gain = rng.sample([indices[channel_axis], *terms], 4), 0.5 / np.sqrt(np.prod(extents[3:]))
    weights = g.read_new(rng, order, dtype=weight_type(g, rng), gain=gain)
    return indices, g.reduce(rng, "sum", indices, terms, *multiplied(g, rng, data, guard, weights))


def softmax(g, rng, x):
    """In stages, along the last axis. Sometimes it stops at the differences from the largest."""
    shape = g.arrays[x].shape
    require(g.is_float and len(shape) > 1)
    *rows, column = indices = indices_of(shape)
    largest = g.define(rows, reduced("max", [column], g.read(x, indices)))
    difference = combine("{} - {}", np.subtract, g.read(x, indices), g.read(largest, rows))
    if rng.chance(0.2):
        return indices, difference
    power = combine("exp({})", np.exp, difference)
    power = g.read(g.define(indices, power), indices) if rng.chance(0.5) else power
    total = g.define(rows, g.reduce(rng, "sum", rows, [column], power))
    return indices, combine("{} / {}", np.divide, power, g.read(total, rows))


def contraction(g, rng, x):
    shape = list(g.arrays[x].shape)
    axis = rng.pick(len(shape) - 1, rng.randrange(len(shape)))
    *rows, column, term = indices_of([*shape[:axis], *shape[axis + 1 :], rng.channels(), shape[axis]])
    data = g.read(x, [*rows[:axis], term, *rows[axis:]])
    gain = 0.5 / np.sqrt(shape[axis])
    weights = g.read_new(rng, rng.sample([column, term], 2), dtype=weight_type(g, rng), gain=gain)
    return [*rows, column], g.reduce(rng, "sum", [*rows, column], [term], *multiplied(g, rng, data, None, weights))


def reduction(g, rng, x):
    shape = g.arrays[x].shape
    require(len(shape) > 1)
    order, kept = rng.order(len(shape)), rng.randint(1, len(shape) - 1)
    indices = indices_of([shape[axis] for axis in order])
    data = g.read(x, [indices[order.index(axis)] for axis in range(len(shape))])
    return indices[:kept], g.reduce(rng, rng.pick("sum", "max", "min"), indices[:kept], indices[kept:], data)


def lookup(g, rng, x):
    require(not g.is_float)
    indices = indices_of(g.arrays[x].shape)
    table = g.operand(rng, [256], rng.pick(np.uint8, np.int8, np.int32))
    return indices, g.read(table, [cast(g.read(x, indices), np.uint8)])


def random_model(kind, rng, products):
    """With `products`, most stages are sums of products."""
    kernel = Kernel(rng)
    weights = {moved: 5, stencil: 3, softmax: 3, reduction: 2, lookup: 1}
    layers = grow(kernel, rng, weights | dict.fromkeys([conv, contraction], 20 if products else 4))
    text, inputs = kernel.as_graph() if rng.chance(0.65) else kernel.as_one_kernel()
    error = float_error(kernel.arrays.values()) if kernel.is_float else 0
    bounds = [within(kernel.arrays[name], error) for name in kernel.outputs]
    return Model(kind, "model.tn", text.encode(), layers, [kernel.arrays[name] for name in inputs], lambda _: bounds)
