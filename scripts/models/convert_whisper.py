"""Downloads whisper-tiny and writes it in whisper.cpp's format, in F16."""

import argparse
import json
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

REPOSITORY = "openai/whisper-tiny"
MAGIC = 0x67676D6C
RATE, BINS = 16000, 201
SHAPE = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
SHAPE += ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"]

# From the names of transformers to those of whisper.cpp, in this order.
RENAMES = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def mel_filters(count: int) -> NDArray[np.float32]:
    """Triangles of unit area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    hertz = np.linspace(0, RATE / 2, BINS)
    triangles = [np.interp(hertz, edges[at : at + 3], [0, 2 / (edges[at + 2] - edges[at]), 0]) for at in range(count)]
    return np.array(triangles, dtype=np.float32)


def token_bytes(token: str) -> bytes:
    """Byte-level BPE spells the bytes that do not print as the characters from 256 on."""
    hidden = [*range(33), *range(127, 161), 173]
    return bytes(code if code < 256 else hidden[code - 256] for code in map(ord, token))


def write_integers(file: BinaryIO, *values: int) -> None:
    file.write(struct.pack(f"<{len(values)}i", *values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=["config.json", "model.safetensors", "vocab.json"]))
    config, ids = (json.loads((folder / name).read_bytes()) for name in ["config.json", "vocab.json"])

    with parser.parse_args().output.open("wb") as file:
        write_integers(file, MAGIC, *(config[key] for key in SHAPE), 1, config["num_mel_bins"], BINS)
        file.write(mel_filters(config["num_mel_bins"]).tobytes())
        write_integers(file, len(ids))
        for token in map(token_bytes, sorted(ids, key=ids.get)):
            write_integers(file, len(token))
            file.write(token)
        for name, tensor in load_file(folder / "model.safetensors").items():
            for old, new in RENAMES.items():
                name = name.replace(old, new)
            is_half = tensor.ndim > 1 and "positional" not in name
            if ".conv" in name and name.endswith("bias"):
                tensor = tensor[:, None]
            write_integers(file, tensor.ndim, len(name), is_half, *reversed(tensor.shape))
            file.write(name.encode() + tensor.astype(np.float16 if is_half else np.float32).tobytes())


if __name__ == "__main__":
    main()
