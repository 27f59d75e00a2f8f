"""Writes small transformers and a detector with random weights, and fetches whisper-tiny: export.py FOLDER

It runs under a Python that has PyTorch."""

import sys
import tempfile
from pathlib import Path

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.optimizer import optimize_model
from onnxruntime_genai.models import builder
from optimum.exporters.onnx import onnx_export_from_model

HEADS, WIDTH = 4, 64
SMALL = {"vocab_size": 100, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": HEADS}
SMALL |= {"intermediate_size": 96, "max_position_embeddings": 128, "pad_token_id": 1, "initializer_range": 0.15}
SHARED_KEYS = {"num_key_value_heads": 2}
DECODER, ENCODER, BOTH = "text-generation-with-past", "feature-extraction", "text2text-generation-with-past"
CLASSES = {DECODER: "AutoModelForCausalLM", ENCODER: "AutoModel", BOTH: "AutoModelForSeq2SeqLM"}

# A family's task, its own settings, and its type for ONNX Runtime's optimiser, if that fuses it.
FAMILIES = {
    "bert": (ENCODER, {}, "bert"),
    "roberta": (ENCODER, {}, "bert"),
    "distilbert": (ENCODER, {"hidden_dim": 96}, "bert"),
    "mpnet": (ENCODER, {}, None),
    "deberta-v2": (ENCODER, {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}, None),
    "gpt2": (DECODER, {}, "gpt2"),
    "gpt_neox": (DECODER, {}, None),
    "gptj": (DECODER, {"rotary_dim": 8}, None),
    "opt": (DECODER, {"ffn_dim": 96}, None),
    "bloom": (DECODER, {}, None),
    "phi": (DECODER, {}, None),
    "phi3": (DECODER, SHARED_KEYS, None),
    "qwen2": (DECODER, SHARED_KEYS, "gpt2"),
    "qwen3": (DECODER, SHARED_KEYS | {"head_dim": 16}, None),
    "mistral": (DECODER, SHARED_KEYS | {"sliding_window": 8}, None),
    "gemma": (DECODER, SHARED_KEYS | {"head_dim": 16}, None),
    "t5": (BOTH, {"d_kv": 16, "d_ff": 96, "num_decoder_layers": 2, "decoder_start_token_id": 0}, None),
    "bart": (BOTH, {"decoder_layers": 2, "decoder_attention_heads": HEADS, "encoder_ffn_dim": 96}, "bart"),
}


BY_DYNAMO = ["bert", "mpnet", "gptj", "bloom"]
BUILT_FOR_GENAI = {"qwen2": "int4", "qwen3": "fp32", "mistral": "fp32", "gemma": "fp32"}


def build_for_genai(model, precision, path):
    """As the hub's onnx-community has most language models."""
    builder.Model.save_processing = builder.Model.make_genai_config = lambda *_: None  # these need a tokenizer
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        options = {"filename": path.name, "hf_token": "false", "hf_remote": False, "int4_accuracy_level": 0}
        builder.create_model("", saved, path.parent, precision, "cpu", f"{saved}/cache", **options)


def export_by_dynamo(model, path):
    """PyTorch's newer exporter, with no cache."""
    model.config.use_cache, ids = False, torch.ones(2, 9, dtype=torch.int64)
    axes = {0: "batch_size", 1: "sequence_length"}
    inputs = {"input_ids": ids, "attention_mask": ids.clone()}
    torch.onnx.export(model, (), path, kwargs=inputs, dynamic_shapes=dict.fromkeys(inputs, axes), dynamo=True)


def export(family, folder):
    task, settings, fused_type = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **settings)
    model = getattr(transformers, CLASSES[task]).from_config(config).eval()
    for parameter in model.parameters():  # biases start at 0 and scales at 1, which would hide their misuse
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.dim() == 1)
    onnx_export_from_model(model, folder, task=task, do_validation=False, no_post_process=True)
    for path in [*folder.glob("*.onnx")] if fused_type else []:
        fused = optimize_model(str(path), fused_type, HEADS, WIDTH, opt_level=0)
        fused.save_model_to_file(str(path.with_name(f"{path.stem}-fused.onnx")))
    if family in BY_DYNAMO:
        export_by_dynamo(model, folder / "dynamo.onnx")
    if family in BUILT_FOR_GENAI:
        build_for_genai(model, BUILT_FOR_GENAI[family], folder / "genai-fused.onnx")


def export_ssdlite(_, folder):
    """Its norms are fitted to some images first, or all its scores would be the same."""
    torch.manual_seed(0)
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None).train()
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model.head(list(model.backbone(torch.rand(2, 3, 320, 320) * 2 - 1).values()))
    folder.mkdir(parents=True)
    torch.onnx.export(model.eval(), ([torch.rand(3, 320, 320)],), folder / "model.onnx", opset_version=11, dynamo=False)


def fetch_whisper(_, folder):
    for name in "decoder_model_merged.onnx", "encoder_model.onnx":
        path = hf_hub_download("Xenova/whisper-tiny", f"onnx/{name}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(path)


if __name__ == "__main__":
    for name, write in (
        dict.fromkeys(FAMILIES, export) | {"ssdlite": export_ssdlite, "whisper": fetch_whisper}
    ).items():
        if not Path(sys.argv[1], name).exists():
            write(name, Path(sys.argv[1], name))
