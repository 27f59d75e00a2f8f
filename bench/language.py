"""A language model with its cache as state and small weights, against llama.cpp with its nearest formats."""

import ctypes
import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.common import FEWEST_ROUNDS, Bench, aligned_array, pointer, print_heading, print_row, require, time_beside
from bench.contest import THREADS_SETTLE_SECONDS
from scripts.onnx_tools import runtime_session

REPOSITORY = "HuggingFaceTB/SmolLM2-135M"
FORMATS = {8: "Q8_0", 4: "Q4_0"}
MOST_AT_ONCE, PROMPT, WRITTEN = 64, 128, 32
PASSAGES, PASSAGE, UNSCORED = 8, 256, 32  # tokens of the text for the perplexity
MEMORY_BYTES = 1 << 29

Tokens = NDArray[np.int64]
Logits = NDArray[np.float32]


class Tenon:
    def __init__(self, bench: Bench, path: Path, threads: int, *options: str) -> None:
        cache = [f"--dim=N=1..{MOST_AT_ONCE}", "--dim=P=0..1023", "--state=present_*=past_*"]
        command, folder = bench.build_command(path, "--emit=shared", f"--threads={threads}", *cache, *options)
        subprocess.run(command, env={**os.environ, "CC": bench.compilers[0]}, check=True)
        facts = json.loads((folder / "model.json").read_text())
        self.weight_bytes = facts["constant_bytes"]
        self._workspace = aligned_array([facts["workspace_bytes"]], np.uint8)
        self._logits = aligned_array(facts["outputs"][0]["shape"][1:], np.float32)
        self._library = ctypes.CDLL(str(folder / "libmodel.so"))

    def reset(self) -> None:
        self._library.model_reset(pointer(self._workspace))
        self._position = 0

    def feed(self, tokens: Tokens) -> Logits:
        for start in range(0, len(tokens), MOST_AT_ONCE):
            part = tokens[start : start + MOST_AT_ONCE]
            tensors = part, np.arange(self._position, self._position + len(part)), self._logits
            status = self._library.model_run(*map(pointer, tensors), len(part), pointer(self._workspace))
            require(status == 0, f"Tenon's decoder returned {status}")
            self._position += len(part)
        return self._logits


class LlamaCpp:
    def __init__(self, bench: Bench, floats: Path, bits: int, vocabulary: int) -> None:
        lib, path = bench.llama_cpp.resolve() / "lib", bench.folder / f"{FORMATS[bits]}.gguf"
        flags = [f"-I{lib}/../include", f"-L{lib}", f"-Wl,-rpath,{lib},--no-as-needed", "-lllama", "-lggml", "-w"]
        self._library = ctypes.CDLL(str(bench.compile("llama_peer.c", *flags)))
        self._library.peer_open.restype = ctypes.c_void_p
        self._library.llama_print_system_info.restype = ctypes.c_char_p
        self._context = ctypes.c_void_p(self._library.peer_open(*map(bytes, (lib / "../bin", floats, path)), bits))
        require(self._context, "llama.cpp could not load the model")
        self.features = re.findall(r"(\w+) = 1", self._library.llama_print_system_info().decode())
        self.weight_bytes, self.threads = path.stat().st_size, 1
        self._logits = np.zeros(vocabulary, np.float32)

    def reset(self) -> None:
        self._library.peer_reset(self._context, self.threads)

    def feed(self, tokens: Tokens) -> Logits:
        arguments = pointer(tokens.astype(np.int32)), len(tokens), pointer(self._logits), len(self._logits)
        require(self._library.peer_feed(self._context, *arguments) == 0, "llama.cpp could not decode")
        return self._logits


def write_gguf(config: dict[str, Any], weights: dict[str, NDArray[Any]], path: Path) -> None:
    """It has no tokenizer, as it is given tokens. llama.cpp rotates neighbours, where the hub's files rotate halves."""
    import gguf

    writer, depth = gguf.GGUFWriter(path, "llama"), config["hidden_size"] // config["num_attention_heads"]
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in weights.items():
        is_rotated = "q_proj" in name or "k_proj" in name
        rows = array.reshape(-1, 2, depth // 2, array.shape[-1]).swapaxes(1, 2) if is_rotated else array
        writer.add_tensor(names.get_name(name, (".weight",)), rows.reshape(array.shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def check_greedy_tokens(ours: Tenon, path: Path, prompt: Tokens) -> None:
    session, tokens, position = runtime_session(path), prompt, 0
    past = {port.name: np.zeros((*port.shape[:2], 0, port.shape[3]), np.float32) for port in session.get_inputs()[2:]}
    ours.reset()
    for step in range(WRITTEN):
        positions = np.arange(position, position + len(tokens))
        logits, *present = session.run(None, {"tokens": tokens[None], "positions": positions[None], **past})
        require(ours.feed(tokens).argmax() == logits.argmax(), f"Tenon's token {step} is not ONNX Runtime's")
        past, tokens, position = dict(zip(past, present, strict=True)), logits.argmax(1), position + len(tokens)


def perplexity(model: Tenon | LlamaCpp, text: Tokens) -> float:
    surprises = []
    for passage in text[: PASSAGES * PASSAGE].reshape(PASSAGES, PASSAGE):
        model.reset()
        model.feed(passage[:UNSCORED])
        for i in range(UNSCORED, PASSAGE - 1):
            logits = model.feed(passage[i : i + 1])
            surprises.append(np.log(np.exp(logits - logits[passage[i + 1]]).sum()))
    return float(np.exp(np.mean(surprises)))


def seconds_for_a_token(model: Tenon | LlamaCpp, text: Tokens) -> tuple[float, float]:
    """In a prompt, and then by itself."""
    time.sleep(THREADS_SETTLE_SECONDS)
    model.reset()
    marks = [time.perf_counter()]
    for tokens in [text[:PROMPT], *text[PROMPT : PROMPT + WRITTEN, None]]:
        model.feed(tokens)
        marks.append(time.perf_counter())
    prompt, *steps = np.diff(marks)
    return prompt / PROMPT, float(np.median(steps))


def bandwidth(bench: Bench, threads: int) -> float:
    """The most bytes a second that so many threads read."""
    read, times = ctypes.CDLL(str(bench.compile("peak.c", "-march=native"))).read_memory, []
    parts = np.ones((threads, MEMORY_BYTES // threads), np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(4 * FEWEST_ROUNDS):
            start = time.perf_counter()
            list(pool.map(lambda part: read(pointer(part), len(part)), parts))
            times.append(time.perf_counter() - start)
    return MEMORY_BYTES / min(times)


def compare(bench: Bench, path: Path, bits: int, peer: LlamaCpp | None, text: Tokens) -> None:
    for threads in (1, 2):
        models: dict[str, Tenon | LlamaCpp] = {
            f"Tenon, `int{bits}`": Tenon(bench, path, threads, f"--weights=int{bits}")
        }
        if peer:
            models[f"llama.cpp, `{FORMATS[bits]}`"], peer.threads = peer, threads
        rounds = np.array([[seconds_for_a_token(m, text) for m in models.values()] for _ in range(FEWEST_ROUNDS)])
        limit = bandwidth(bench, threads)
        for i, (name, model) in enumerate(models.items()):
            read, write = (time_beside(rounds[:, 0, kind].tolist(), rounds[:, i, kind].tolist()) for kind in (0, 1))
            share = f"{model.weight_bytes / write / limit:.0%} of {limit / 1e9:.0f} GB/s"
            quality = f"{perplexity(model, text):.2f}" if threads == 1 else ""
            figures = threads, model.weight_bytes / 1e6, 1 / read, 1 / write
            print_row([name, *(f"{figure:.0f}" for figure in figures), share, quality])


def against_llama_cpp(bench: Bench) -> None:
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer

        from examples.generate import export

        export.main(REPOSITORY, str(bench.folder))
    except (ImportError, OSError) as error:
        print(f"\nLeft out, as {REPOSITORY} could not be downloaded: {error}")
        return
    path, floats = bench.folder / "decoder.onnx", bench.folder / "floats.gguf"
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    text = np.array(tokenizer.encode(" ".join(" ".join(topics.values()).split()[: PASSAGES * PASSAGE])).ids)
    check_greedy_tokens(Tenon(bench, path, 1), path, text[:PROMPT])

    peers, about = {}, f"llama.cpp is left out, as it is not installed in {bench.llama_cpp}."
    if (bench.llama_cpp / "include/llama.h").exists():
        config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
        write_gguf(config, load_file(hf_hub_download(REPOSITORY, "model.safetensors")), floats)
        peers = {bits: LlamaCpp(bench, floats, bits, config["vocab_size"]) for bits in FORMATS}
        about = f"This llama.cpp was compiled with: {', '.join(peers[8].features) or 'no options'}."
    note = f"With its own weights it writes ONNX Runtime's {WRITTEN} greedy tokens after a prompt of {PROMPT}. {about}"
    columns = ["", "threads", "MB", "reads, tokens/s", "writes, tokens/s", "of the memory's bandwidth", "perplexity"]
    print_heading(REPOSITORY, note, columns)
    for bits in FORMATS:
        compare(bench, path, bits, peers.get(bits), text)
