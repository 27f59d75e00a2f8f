"""What the tests and the benchmarks share for ONNX."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime


def runtime_session(path: Path, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def with_weights(path: Path, folder: Path) -> Path:
    """The model itself, or for a `.skeleton` a whole one in `folder`.

    A skeleton's tensors have no data, but a note `normal MEAN DEVIATION` to draw it from."""
    if path.suffix != ".skeleton":
        return path
    model = onnx.load_from_string(path.read_bytes())
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        words = tensor.doc_string.split()
        if words[:1] == ["normal"]:
            tensor.raw_data = random.normal(float(words[1]), float(words[2]), list(tensor.dims)).astype("<f4").tobytes()
    whole = folder / f"{path.stem}.onnx"
    whole.write_bytes(model.SerializeToString())
    return whole
