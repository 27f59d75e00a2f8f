"""The models of a checkout of TFLite Micro, with the answers of its own interpreter."""

import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .check import CASES, draw

DTYPES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}


def store_inputs(path, graph):
    """A stack of cases for each input of the model's first subgraph. They are one stream."""
    random, tensors = np.random.default_rng(3), [graph.tensors[number] for number in graph.inputs]
    inputs = [draw(random, [CASES, *tensor.shape], DTYPES[tensor.type]) for tensor in tensors]
    np.savez(path.with_suffix(".inputs.npz"), *inputs, output_count=len(graph.outputs))
    return inputs


def is_for_ethos(model):
    return any(code.customCode == b"ethos-u" for code in model.operatorCodes)


def takes_a_shape(model):
    graph = model.subgraphs[0]
    return any(
        model.operatorCodes[operator.opcodeIndex].deprecatedBuiltinCode == schema.BuiltinOperator.TRANSPOSE_CONV
        and operator.inputs[0] in graph.inputs
        for operator in graph.operators
    )


def collect(tree, folder, python):
    """`python` has the package tflite-micro."""
    for path in sorted(tree.rglob("*.tflite")):
        content = path.read_bytes()
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        if is_for_ethos(model) or takes_a_shape(model):
            print(f"{path.stem}: left out, as {'Vela compiled it' if is_for_ethos(model) else 'a shape is an input'}")
            continue
        copy = Path(folder, f"{path.parent.name}-{path.name}")
        copy.write_bytes(content)
        store_inputs(copy, model.subgraphs[0])
    subprocess.run([python, Path(__file__).parents[2] / "scripts/run_tflite_micro.py", folder], check=True)
