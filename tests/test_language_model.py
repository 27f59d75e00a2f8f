"""The example's program, on a tiny model with random weights, writes the tokens that ONNX Runtime chooses."""

import runpy
import subprocess
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from conftest import ROOT
from onnx_builder import normal

EXAMPLE = ROOT / "examples/generate"
LETTERS = "abcdefghijklmnopqrstuvwxyz"
TOKENS = ["<end>", "Ġ", *LETTERS, "Ġt", "he", "Ġthe", "at"]
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"vocab": {text: token for token, text in enumerate(TOKENS)}, "merges": ["Ġ t", "h e", "Ġt he", "a t"]},
}
CONFIG = dict(model_type="llama", hidden_size=32, num_hidden_layers=1, num_attention_heads=4, num_key_value_heads=2)
CONFIG |= dict(rms_norm_eps=1e-5, rope_theta=100, vocab_size=len(TOKENS), eos_token_id=len(TOKENS))
SHAPES = {"embed_tokens": (32, 32), "lm_head": (32, 32), "norm": (32,)}
SHAPES |= {f"layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
SHAPES |= {f"layers.0.self_attn.{name}_proj": (16 if name in "kv" else 32, 32) for name in "qkvo"}
SHAPES |= {f"layers.0.mlp.{name}_proj": (32, 32) for name in ("gate", "up", "down")}


def test_greedy_tokens(tenon):
    with mock.patch.dict(sys.modules, dict.fromkeys(["huggingface_hub", "safetensors.numpy"], mock.Mock())):
        export = runpy.run_path(str(EXAMPLE / "export.py"))
    weights = {
        f"model.{name}.weight": (normal(*shape, seed=seed) / 2).astype(ml_dtypes.bfloat16)
        for seed, (name, shape) in enumerate(SHAPES.items())
    }
    onnx.save(export["decoder"](CONFIG, weights), tenon.folder / "decoder.onnx")
    tenon.write("vocabulary.h", export["vocabulary"](CONFIG, TOKENIZER))
    tenon("build", "decoder.onnx", "-o", ".", "--dim", "N=1..4", "--dim", "P=0..19", "--state", "present_*=past_*")
    tenon.tool("cc", "-Wall", "-Wextra", "-Werror", "-I.", EXAMPLE / "main.c", "decoder.c", "-lm", "-o", "generate")

    session = onnxruntime.InferenceSession(tenon.folder / "decoder.onnx")
    tokens = [TOKENS.index(text) for text in ["c", "at", "Ġthe", "Ġt", "e", "a"]]
    past = {f"past_{kind}0": np.zeros((1, 2, 0, 8), np.float32) for kind in ("key", "value")}
    for _ in range(12):
        inputs = {"tokens": np.array([tokens]), "positions": np.arange(len(tokens))[None], **past}
        tokens.append(session.run(["logits"], inputs)[0].argmax())
    expected = "".join(TOKENS[token] for token in tokens).replace("Ġ", " ")
    assert tenon.tool("./generate", "cat the tea", "12") == expected + "\n"
    too_long = subprocess.run([tenon.folder / "generate", "cat the tea", "30"], capture_output=True, text=True)
    assert too_long.returncode == 1 and "longer than the cache" in too_long.stderr
