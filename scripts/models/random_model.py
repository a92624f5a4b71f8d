"""Writes a small GGUF with random weights: a mixture of experts, or a recurrent model. Its text is nonsense."""

import argparse
from pathlib import Path

import gguf
import numpy as np

LAYERS, WIDTH = 2, 256
TOKENS = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]


class Model:
    def __init__(self, path: Path, architecture: str) -> None:
        self.random = np.random.default_rng(0)
        self.writer = gguf.GGUFWriter(path, architecture)
        self.writer.add_context_length(512)
        self.writer.add_block_count(LAYERS)
        self.writer.add_embedding_length(WIDTH)
        self.writer.add_layer_norm_rms_eps(1e-5)
        self.writer.add_tokenizer_model("llama")
        self.writer.add_token_list(TOKENS)
        self.writer.add_token_scores([0.0] * len(TOKENS))
        kinds = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
        self.writer.add_token_types(kinds + [gguf.TokenType.BYTE] * 256)
        self.matrix("token_embd.weight", len(TOKENS), WIDTH)
        self.matrix("output.weight", len(TOKENS), WIDTH)
        self.reals("output_norm.weight", 1.0, WIDTH)

    def matrix(self, name: str, *shape: int) -> None:
        self.writer.add_tensor(name, (self.random.standard_normal(shape) / shape[-1] ** 0.5).astype(np.float16))

    def reals(self, name: str, mean: float, *shape: int) -> None:
        self.writer.add_tensor(name, (mean + 0.2 * self.random.standard_normal(shape)).astype(np.float32))

    def save(self) -> None:
        self.writer.write_header_to_file()
        self.writer.write_kv_data_to_file()
        self.writer.write_tensors_to_file()
        self.writer.close()


def mixture(path: Path) -> Model:
    model, experts, hidden = Model(path, "llama"), 8, 512
    model.writer.add_feed_forward_length(hidden)
    model.writer.add_head_count(4)
    model.writer.add_head_count_kv(2)
    model.writer.add_expert_count(experts)
    model.writer.add_expert_used_count(2)
    for layer in range(LAYERS):
        for name in ["attn_norm", "ffn_norm"]:
            model.reals(f"blk.{layer}.{name}.weight", 1.0, WIDTH)
        for name, rows in [("q", WIDTH), ("k", WIDTH // 2), ("v", WIDTH // 2), ("output", WIDTH)]:
            model.matrix(f"blk.{layer}.attn_{name}.weight", rows, WIDTH)
        model.reals(f"blk.{layer}.ffn_gate_inp.weight", 0.0, experts, WIDTH)
        for name, rows, columns in [("gate", hidden, WIDTH), ("up", hidden, WIDTH), ("down", WIDTH, hidden)]:
            model.matrix(f"blk.{layer}.ffn_{name}_exps.weight", experts, rows, columns)
    return model


def mamba(path: Path) -> Model:
    model, inner, state, taps, rank = Model(path, "mamba"), 2 * WIDTH, 16, 4, 32
    model.writer.add_feed_forward_length(0)
    model.writer.add_head_count(0)
    model.writer.add_ssm_conv_kernel(taps)
    model.writer.add_ssm_inner_size(inner)
    model.writer.add_ssm_state_size(state)
    model.writer.add_ssm_time_step_rank(rank)
    for layer in range(LAYERS):
        block = f"blk.{layer}"
        model.reals(f"{block}.attn_norm.weight", 1.0, WIDTH)
        model.matrix(f"{block}.ssm_in.weight", 2 * inner, WIDTH)
        model.reals(f"{block}.ssm_conv1d.weight", 0.3, inner, taps)
        model.reals(f"{block}.ssm_conv1d.bias", 0.0, inner)
        model.matrix(f"{block}.ssm_x.weight", rank + 2 * state, inner)
        model.matrix(f"{block}.ssm_dt.weight", inner, rank)
        model.reals(f"{block}.ssm_dt.bias", -2.0, inner)
        model.reals(f"{block}.ssm_a", -1.5, inner, state)
        model.reals(f"{block}.ssm_d", 1.0, inner)
        model.matrix(f"{block}.ssm_out.weight", WIDTH, inner)
    return model


def main() -> None:
    kinds = {"moe": mixture, "mamba": mamba}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("kind", choices=kinds)
    arguments = parser.parse_args()
    kinds[arguments.kind](arguments.output).save()


if __name__ == "__main__":
    main()
