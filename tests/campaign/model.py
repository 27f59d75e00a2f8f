"""What the makers of random models share: their generator, how a graph grows, and the form of an oracle's answer."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MOST_ELEMENTS = 12_000

# The layers are well conditioned, so rounding errors stay in proportion to the largest value that the graph computes:
# 3e-6 of it after Winograd's algorithm, and less after anything else. A wrong element is off by about 1.
FLOAT_ERROR = 2e-5
LARGEST_FLOAT = 200


@dataclass
class Model:
    """`bounds` takes Tenon's outputs, and gives for each the least and the greatest array that would be right."""

    kind: str
    file_name: str
    content: bytes
    layers: list[str]
    inputs: list[np.ndarray]
    bounds: Callable


class Unsuitable(Exception):
    """What was drawn does not fit what came before, so the caller draws again."""


def require(condition):
    if not condition:
        raise Unsuitable


def float_error(arrays):
    largest = max(float(np.abs(array).max()) for array in arrays if array.dtype.kind == "f")
    require(largest < LARGEST_FLOAT)
    return FLOAT_ERROR * max(1, largest)


def within(array, error):
    return (array - error, array + error) if array.dtype.kind == "f" else (array, array)


@dataclass(frozen=True)
class Sizes:
    lengths: tuple[int, ...]
    channels: tuple[int, ...]


TINY = Sizes((1, 2, 2, 3, 3, 4, 5), (1, 1, 2, 2, 3, 3, 4, 5))
SMALL = Sizes((1, 2, 3, 4, 5, 5, 6, 7, 8, 9), (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17))
LARGE = Sizes(tuple(range(6, 15)), (16, 24, 32, 32, 33, 40, 48, 64))  # for whole tiles, threads and Winograd


class Rng(random.Random):
    def __init__(self, seed, sizes=None):
        super().__init__(seed)
        self.sizes = sizes
        self.arrays = np.random.default_rng(self.getrandbits(64))

    @property
    def large(self):
        return self.sizes == LARGE

    def pick(self, *choices):
        return self.choice(choices)

    def chance(self, probability):
        return self.random() < probability

    def some(self, chances):
        return [choice for choice, probability in chances.items() if self.chance(probability)]

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def length(self):
        return self.choice(self.sizes.lengths)

    def channels(self):
        return self.choice(self.sizes.channels)

    def shape(self, channel_axis):
        rank = self.pick(4, 4, 4, 4, 4, 4, 3, 3, 2, 2, 1)
        shape = [self.length() for _ in range(rank)]
        if rank > 2:
            shape[0] = self.pick(1, 1, 1, 1, 2, 3)
        shape[min(channel_axis, rank - 1)] = self.channels()
        return shape

    def broadcast_to(self, shape):
        """A shape that broadcasts to `shape`."""
        if self.chance(0.3):
            return list(shape)
        return [self.pick(size, 1) for size in shape[self.randint(0, len(shape)) :]]

    def reshaped(self, shape):
        rest, sizes = int(np.prod(shape)), []
        for _ in range(self.randint(0, 3)):
            sizes.append(self.choice([size for size in range(1, 20) if rest % size == 0]))
            rest //= sizes[-1]
        return [*sizes, rest]

    def order(self, count):
        return self.sample(range(count), count)

    def axes(self, rank):
        return sorted(self.sample(range(rank), self.randint(1, max(1, rank - 1))))

    def window(self, rank=2):
        """Its sizes, strides and dilations."""
        if self.chance(0.7 if self.large else 0.4):
            return [self.pick(1, 3, 3)] * rank, [self.pick(1, 1, 1, 2)] * rank, [1] * rank
        options = ((1, 2, 2, 3, 3, 4, 5), (1, 1, 1, 2, 2, 3), (1, 1, 1, 1, 2))
        return [[self.choice(choices) for _ in range(rank)] for choices in options]

    def values(self, shape, dtype):
        if np.dtype(dtype).kind == "f":
            return self.arrays.uniform(-3, 3, shape).astype(dtype)
        return self.arrays.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def grow(graph, rng, weights):
    """Adds layers to `graph`, each a function of the graph, its own generator and a tensor. Returns their names.

    A layer that is repeated has the same rng, and so the same weights. One that reads an earlier tensor branches."""
    names, layer = [], None
    count = 2 if rng.large else rng.weighted({2: 60, 3: 27, 4: 9, 6: 4})
    while len(names) < count:
        if not layer or not rng.chance(0.1):
            layer, seed = rng.weighted(weights), rng.getrandbits(64)
        x = graph.readable[-1] if rng.chance(0.8) else rng.choice(graph.readable)
        try:
            graph.add_layer(layer, Rng(seed, rng.sizes), x)
            names.append(layer.__name__)
        except Unsuitable:
            layer = None
    return names


def live_nodes(nodes, outputs, ports):
    """Leaves out what an unsuitable layer began. `ports` gives a node's inputs and outputs."""
    needed, live = set(outputs), []
    for node in reversed(nodes):
        reads, writes = ports(node)
        if needed.intersection(writes):
            needed.update(reads)
            live.append(node)
    return live[::-1], needed
