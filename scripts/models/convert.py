"""Downloads SmolLM2-135M-Instruct and writes it as an F16 GGUF, for the real-server comparisons."""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]

Json = dict[str, Any]
Weights = NDArray[np.float32]


def read_weights(path: Path) -> dict[str, Weights]:
    """NumPy has no bfloat16, so its bits become the upper half of an f32."""
    weights = {}
    for name, tensor in safetensors.deserialize(path.read_bytes()):
        if tensor["dtype"] != "BF16":
            raise SystemExit(f"{name} is {tensor['dtype']}, not BF16")
        bits = np.frombuffer(tensor["data"], dtype="<u2").astype(np.uint32) << 16
        weights[name] = bits.view(np.float32).reshape(tensor["shape"])
    return weights


def pair_rotary_rows(matrix: Weights, heads: int) -> Weights:
    """The checkpoint rotates row i of a head with row i + half. ggml rotates neighbours."""
    rows = np.arange(len(matrix)).reshape(heads, 2, -1)
    return matrix[rows.transpose(0, 2, 1).ravel()]


def overflow_layer(weights: dict[str, Weights], layer: int) -> None:
    """Leaves the model's function as it is, but makes the input of one ffn_down too large for f16."""
    for name, factor in [("post_attention_layernorm", 256), ("mlp.gate_proj", 1 / 256), ("mlp.down_proj", 1 / 256)]:
        weights[f"model.layers.{layer}.{name}.weight"] *= factor


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_name(REPOSITORY.split("/")[1])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_tensors(writer: gguf.GGUFWriter, config: Json, weights: dict[str, Weights], noise: float) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    random = np.random.default_rng(0)
    for source, tensor in sorted(weights.items()):
        name = names.get_name(source, try_suffixes=[".weight"])
        if name is None:
            raise SystemExit(f"GGUF has no name for {source}")
        kind = source.split(".")[-2]
        if kind in heads:
            tensor = pair_rotary_rows(tensor, heads[kind])
        if noise and kind.endswith("_proj"):
            tensor = tensor + noise * float(tensor.std()) * random.standard_normal(tensor.shape, dtype=np.float32)
        writer.add_tensor(name, tensor if tensor.ndim == 1 else tensor.astype(np.float16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--noise", type=float, default=0.0, help="damage each matrix by this share of its deviation")
    parser.add_argument("--overflow", type=int, metavar="LAYER", help="scale this layer's activations beyond f16")
    arguments = parser.parse_args()

    folder = Path(snapshot_download(REPOSITORY, allow_patterns=FILES))
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(arguments.output, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
    weights = read_weights(folder / "model.safetensors")
    if arguments.overflow is not None:
        overflow_layer(weights, arguments.overflow)
    add_tensors(writer, config, weights, arguments.noise)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
