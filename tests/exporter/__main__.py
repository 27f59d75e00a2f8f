"""Checks Tenon against ONNX Runtime on what exporters write: each file is built once, and run at several sizes."""

import argparse
import ctypes
import functools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import tenon
from bench.common import aligned_array
from scripts.onnx_tools import runtime_session

RANGES = {"batch_size": (1, 3), "past_sequence_length": (0, 40), "past_decoder_sequence_length": (1, 40)}
USUAL_RANGE, VOCABULARY = (1, 40), 100


def require_close(ours, theirs, name):
    assert ours.shape == theirs.shape, f"`{name}` has the shape {ours.shape}, not {theirs.shape}"
    error = np.abs(ours - theirs).max(initial=0) / max(1, np.abs(theirs).max(initial=0))
    assert error < 2e-4, f"`{name}` differs by {error:.2g} of its largest value"


def terms_of(axis):
    return axis.replace("total_", "past_sequence_length + ").split(" + ")


def random_input(port, sizes, random, may_pad):
    shape = [sum(sizes[part] for part in terms_of(axis)) if isinstance(axis, str) else axis for axis in port.shape]
    dtype = port.type[len("tensor(") : -1].replace("float", "float32")
    if "mask" in port.name:
        mask = np.ones(shape, dtype)
        mask[2:, shape[1] // 2 + 1 :] = not may_pad
        return mask
    most = 2 if "type" in port.name else VOCABULARY
    return (random.integers(0, most, shape) if "int" in dtype else random.standard_normal(shape)).astype(dtype)


def check_transformer(path):
    session, random = runtime_session(path), np.random.default_rng(0)
    axes = {axis: None for port in session.get_inputs() for axis in port.shape if isinstance(axis, str)}
    ranges = {name: RANGES.get(name, USUAL_RANGE) for axis in axes for name in terms_of(axis)}
    if "with_past" in path.name:  # Optimum traces it for one token
        ranges["decoder_sequence_length"] = 1, 1
    model = tenon.load(path, dims=ranges | {axis: (1, 80) for axis in axes if axis not in ranges})
    for share in 0, 0.1, 0.6, 1:
        sizes = {name: round(least + share * (most - least)) for name, (least, most) in ranges.items()}
        if "genai" in path.name:  # ONNX Runtime takes one new token for a batch, or several for one text
            sizes["sequence_length" if share > 0.5 else "batch_size"] = 1
        feed = {port.name: random_input(port, sizes, random, "genai" not in path.name) for port in session.get_inputs()}
        results = model(**feed)
        results = results if isinstance(results, tuple) else [results]
        for port, ours, theirs in zip(session.get_outputs(), results, session.run(None, feed), strict=True):
            require_close(ours, theirs, f"{port.name}` at `{sizes}")


def check_detector(path):
    """Boxes whose scores are all but equal may come in either order, so each is looked for."""
    session, model = runtime_session(path), tenon.load(path)
    for seed in range(3):
        image = np.random.default_rng(seed).random((3, 320, 320), np.float32)
        *padded, count = model(image)
        ours = np.column_stack([part[: count.item()] for part in padded])
        theirs = np.column_stack(session.run(None, {session.get_inputs()[0].name: image}))
        assert len(ours) == len(theirs) > 0, f"it finds {len(ours)} boxes, not {len(theirs)}"
        require_close(ours[:, 4], theirs[:, 4], "scores")
        found = np.abs(ours[:, None] - theirs).max(2).min(0) < 0.01
        assert found[:-1].all(), f"it lacks {(~found).sum()} of the boxes"


def check_whisper(path):
    """Its three entries, in one library, take greedy steps from a made-up spectrogram with the cache as state."""
    folder, wave = path.parent, np.sin(np.outer(np.arange(80) / 9, np.arange(3000) / 50))
    features = np.float32(0.6 * wave + np.random.default_rng(0).normal(0, 0.2, (1, 80, 3000)))
    sizes = {"batch_size": 1, "feature_size": 80, "encoder_sequence_length": 3000}
    entries = {"encoder": tenon.load(folder / "encoder_model.onnx", dims=sizes)}
    for name, is_later in ("first", False), ("later", True):
        np.save(folder / f"{name}.npy", [is_later])
        sizes = {"batch_size": 1, "decoder_sequence_length": 1, "past_decoder_sequence_length": is_later and (0, 447)}
        sizes |= {"encoder_sequence_length / 2": 1500 * (not is_later), "encoder_sequence_length_out": 1500 * is_later}
        state = {f"present.*.decoder.{kind}": f"past_key_values.*.decoder.{kind}" for kind in ("key", "value")}
        constants = {"use_cache_branch": folder / f"{name}.npy"}
        entries[name] = tenon.load(path, dims=sizes, constants=constants, state=state if is_later else {})
    tenon.build(entries, folder, "whisper", "shared")
    encoder, first, later = load_entries(folder, "whisper")

    (hidden,) = runtime_session(folder / "encoder_model.onnx").run(["last_hidden_state"], {"input_features": features})
    ours = encoder({"input_features": features})["last_hidden_state"]
    require_close(ours, hidden, "last_hidden_state")
    session, tokens = runtime_session(path), [50258, 50259, 50359, 50363]  # "transcribe English, without times"
    started = first({"input_ids": np.array([tokens[:1]]), "encoder_hidden_states": ours})
    crossed = {name.replace("present", "past_key_values"): array for name, array in started.items()}
    past = {port.name: np.zeros((1, 6, 0, 64), np.float32) for port in session.get_inputs() if "past" in port.name}
    for step in range(24):
        feed = {"input_ids": np.array([[tokens[step]]]), "encoder_hidden_states": hidden}
        wanted = [name for name in past if "decoder" in name or not step]
        names = ["logits", *(name.replace("past_key_values", "present") for name in wanted)]
        logits, *present = session.run(names, feed | past | {"use_cache_branch": np.array([step > 0])})
        past |= dict(zip(wanted, present, strict=True))
        ours = later(feed | crossed, step)["logits"]
        require_close(ours, logits, f"logits` of step `{step}")
        assert ours.argmax() == logits.argmax(), f"token {step} differs"
        tokens += [logits.argmax()] * (step + 1 == len(tokens))


def load_entries(folder, name):
    library = ctypes.CDLL(str(folder.resolve() / f"lib{name}.so"))

    def call(entry, memory, feed, *sizes):
        inputs = [feed.get(port["name"], np.zeros(1)) for port in entry["inputs"]]
        outputs = {
            port["name"]: np.zeros(port.get("max_shape", port["shape"]), port["dtype"]) for port in entry["outputs"]
        }
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *outputs.values(), memory)]
        assert library[f"{entry['name']}_run"](*pointers[:-1], *sizes, pointers[-1]) == 0
        return outputs

    for entry in json.loads((folder / f"{name}.json").read_text())["entries"]:
        memory = aligned_array([entry["workspace_bytes"]], np.uint8)
        if entry.get("keeps_state"):
            library[f"{entry['name']}_reset"](ctypes.c_void_p(memory.ctypes.data))
        yield functools.partial(call, entry, memory)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.exporter", description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the models")
    parser.add_argument("pattern", nargs="?", default="", help="a part of the names to check, such as t5 or -fused")
    parser.add_argument("--python", help="one that has PyTorch and Optimum; without it, no model is added")
    arguments = parser.parse_args()
    if arguments.python:
        subprocess.run([arguments.python, Path(__file__).with_name("export.py"), arguments.folder], check=True)
    paths = [path for path in sorted(arguments.folder.glob("*/*.onnx")) if arguments.pattern in str(path)]
    paths = [path for path in paths if not path.match("whisper/encoder*")]
    failures = 0
    for path in paths:
        try:
            {"ssdlite": check_detector, "whisper": check_whisper}.get(path.parent.name, check_transformer)(path)
            print(f"{path.parent.name}/{path.name}: ok", flush=True)
        except (tenon.Error, AssertionError) as error:
            print(f"{path.parent.name}/{path.name}: {error}", flush=True)
            failures += 1
    print(f"{len(paths) - failures} of {len(paths)} agree")
    sys.exit(failures > 0 or not paths)


main()
