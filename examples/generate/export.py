"""Fetches a language model of the Llama family, and writes it as decoder.onnx, with its tokens in vocabulary.h.

    python export.py MODEL OUTPUT_FOLDER

MODEL is a name on the Hugging Face hub, or a folder with its files. Exporters such as Optimum write the same graph, but
need PyTorch."""

import json
import sys
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

POSITIONS = 2048

LAYER = """
    a{n} = RMSNormalization <epsilon = {epsilon}> (x{n}, layers_{n}_input_layernorm)
    q{n} = MatMul (a{n}, layers_{n}_self_attn_q_proj)
    k{n} = MatMul (a{n}, layers_{n}_self_attn_k_proj)
    v{n} = MatMul (a{n}, layers_{n}_self_attn_v_proj)
    turned_q{n} = RotaryEmbedding <num_heads = {heads}> (q{n}, cosines, sines, positions)
    turned_k{n} = RotaryEmbedding <num_heads = {key_heads}> (k{n}, cosines, sines, positions)
    mixed{n}, present_key{n}, present_value{n} =
        Attention <q_num_heads = {heads}, kv_num_heads = {key_heads}, is_causal = 1>
        (turned_q{n}, turned_k{n}, v{n}, , past_key{n}, past_value{n})
    attended{n} = MatMul (mixed{n}, layers_{n}_self_attn_o_proj)
    middle{n} = Add (x{n}, attended{n})
    b{n} = RMSNormalization <epsilon = {epsilon}> (middle{n}, layers_{n}_post_attention_layernorm)
    gate{n} = MatMul (b{n}, layers_{n}_mlp_gate_proj)
    opening{n} = Sigmoid (gate{n})
    opened{n} = Mul (gate{n}, opening{n})
    up{n} = MatMul (b{n}, layers_{n}_mlp_up_proj)
    hidden{n} = Mul (opened{n}, up{n})
    down{n} = MatMul (hidden{n}, layers_{n}_mlp_down_proj)
    x{following} = Add (middle{n}, down{n})
"""

GRAPH = """<ir_version: 11, opset_import: ["" : 23]>
decoder (int64[1, N] tokens, int64[1, N] positions, {past}) => (float[1, {vocabulary}] logits, {present}) {{
    {casts}
    x0 = Gather (embed_tokens, tokens)
    {layers}
    last = Constant <value = int64 {{-1}}> ()
    newest = Gather <axis = 1> (x{count}, last)
    final = RMSNormalization <epsilon = {epsilon}> (newest, norm)
    logits = Gemm <transB = 1> (final, {head})
}}"""


def decoder(config: dict[str, Any], weights: dict[str, np.ndarray[Any, Any]]) -> onnx.ModelProto:
    """It takes any number of tokens, and gives the scores of the one after the last."""
    if config["model_type"] != "llama" or config.get("rope_scaling") or any("bias" in name for name in weights):
        sys.exit("this example takes models of the type `llama`, without biases or scaled positions")
    count, heads, key_heads = (config[f"num_{key}"] for key in ("hidden_layers", "attention_heads", "key_value_heads"))
    depth, epsilon = config.get("head_dim") or config["hidden_size"] // heads, config["rms_norm_eps"]
    angles = np.outer(np.arange(POSITIONS), config["rope_theta"] ** (-np.arange(0, depth, 2) / depth))
    constants = {"cosines": np.cos(angles).astype(np.float32), "sines": np.sin(angles).astype(np.float32)}
    for name, array in weights.items():
        short = name.removeprefix("model.").removesuffix(".weight").replace(".", "_")
        constants[short] = array.T if short.endswith("_proj") else array

    def caches(time: str, length: str) -> str:
        shape = f"float[1, {key_heads}, {length}, {depth}]"
        return ", ".join(f"{shape} {time}_{kind}{n}" for n in range(count) for kind in ("key", "value"))

    sizes = {"heads": heads, "key_heads": key_heads, "epsilon": epsilon}
    text = GRAPH.format(
        past=caches("past", "P"),
        present=caches("present", "?"),
        casts="\n".join(f"{name} = Cast <to = 1> (stored_{name})" for name in constants),
        layers="".join(LAYER.format(n=n, following=n + 1, **sizes) for n in range(count)),
        head="lm_head" if "lm_head" in constants else "embed_tokens",
        vocabulary=config["vocab_size"],
        count=count,
        epsilon=epsilon,
    )
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, f"stored_{name}") for name, a in constants.items())
    return model


def vocabulary(config: dict[str, Any], tokenizer: dict[str, Any]) -> str:
    """The file spells each byte as a printable character: as itself if it is one, and else as the next from 256."""
    if "ByteLevel" not in json.dumps(tokenizer["pre_tokenizer"]):
        sys.exit("this example takes tokenizers that merge pairs of bytes")
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    tokens, texts = tokenizer["model"]["vocab"], [""] * config["vocab_size"]
    for text, token in tokens.items():
        texts[token] = "".join(f"\\{byte_of[character]:o}" for character in text)
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in tokenizer["model"]["merges"]]
    tables = {
        "char *const token_texts[]": [f'"{text}"' for text in texts],
        "int byte_tokens[]": [str(tokens.get(character, -1)) for character in sorted(byte_of, key=byte_of.__getitem__)],
        "int merges[][3]": [f"{{{tokens[left]}, {tokens[right]}, {tokens[left + right]}}}" for left, right in pairs],
    }
    lines = [f"static const {name} = {{\n" + ",\n".join(rows) + "};\n" for name, rows in tables.items()]
    return f"#define END_TOKEN {np.ravel(config['eos_token_id'])[0]}\n" + "".join(lines)


def main(model: str, folder: str) -> None:
    def fetch(name: str) -> Path:
        return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))

    config, tokenizer = (json.loads(fetch(name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "vocabulary.h").write_text(vocabulary(config, tokenizer))
    Path(folder, "decoder.data").unlink(missing_ok=True)  # ONNX would append to it
    graph = decoder(config, load_file(fetch("model.safetensors")))
    onnx.save(graph, Path(folder, "decoder.onnx"), save_as_external_data=True, location="decoder.data")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
