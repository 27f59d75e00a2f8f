"""LiteRT, as the oracle for TFLite models and as the peer to time them against."""

import time
from itertools import repeat
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray


class LiteRt:
    """One thread. With `reference`, the reference kernels, which define the right answer; else XNNPACK."""

    def __init__(self, model: bytes, *, reference: bool) -> None:
        resolver = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
        self._interpreter = Interpreter(model_content=model, num_threads=1, experimental_op_resolver_type=resolver)

    def time_calls(self, calls: int) -> float:
        """In seconds, after a `run`. It skips the Python class, whose checks are no part of LiteRT's speed."""
        invoke = self._interpreter._interpreter.Invoke
        start = time.perf_counter()
        for _ in repeat(None, calls):
            invoke(0)
        return time.perf_counter() - start

    def input_types(self) -> list[tuple[tuple[int, ...], type]]:
        return [(tuple(details["shape"]), details["dtype"]) for details in self._interpreter.get_input_details()]

    def run(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        pairs = list(zip(self._interpreter.get_input_details(), inputs, strict=True))
        for details, value in pairs:
            if tuple(details["shape"]) != value.shape:
                self._interpreter.resize_tensor_input(details["index"], value.shape)
        self._interpreter.allocate_tensors()
        for details, value in pairs:
            self._interpreter.set_tensor(details["index"], value)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(details["index"]) for details in self._interpreter.get_output_details()]

    def run_stack(self, cases: NDArray[Any]) -> NDArray[Any]:
        """For a model of one input and one output."""
        return np.stack([self.run(case)[0] for case in cases])

    def is_delegated(self) -> bool:
        return any(operator["op_name"] == "DELEGATE" for operator in self._interpreter._get_ops_details())
