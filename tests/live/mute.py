"""A model that answers "OK" to everything, with Granite's tokenizer and chat template.

It has one narrow layer, so a real engine reads an agent's long prompt in a moment.
"""

import json
import shutil
import struct

import numpy as np

from .convert import convert

_WIDTH = 64
_SHARED = (
    "vocab_size",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "rms_norm_eps",
    "rope_theta",
)


def write_mute_model(granite, folder):
    folder.mkdir()
    for name in ("chat_template.jinja", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(granite / name, folder)
    own = json.loads((granite / "config.json").read_text())
    config = {key: own[key] for key in _SHARED} | {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "max_position_embeddings": 131072,
        "tie_word_embeddings": False,
        **dict.fromkeys(("hidden_size", "intermediate_size"), _WIDTH),
        **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1),
    }
    (folder / "config.json").write_text(json.dumps(config))

    # The layer adds nothing. So "OK" follows every token but itself, and the end follows that.
    ok = json.loads((granite / "tokenizer.json").read_text())["model"]["vocab"]["OK"]
    embeddings, head = np.zeros((2, own["vocab_size"], _WIDTH), np.float32)
    embeddings[:, 0], embeddings[ok] = 1, np.eye(_WIDTH)[1]
    head[ok, 0] = head[own["eos_token_id"], 1] = 8
    tensors = {"model.embed_tokens": embeddings, "lm_head": head, "model.norm": np.ones(_WIDTH)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}"] = np.ones(_WIDTH)
    for name in (*(f"self_attn.{part}" for part in "qkvo"), "mlp.gate", "mlp.up", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj"] = np.zeros((_WIDTH, _WIDTH))
    _write_bf16(tensors, folder / "model.safetensors")
    convert(folder, folder / "Q8_0.gguf")


def _write_bf16(tensors, path):
    header, data = {}, b""
    for name, tensor in tensors.items():
        raw = (tensor.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        data += raw
    written = json.dumps(header).encode()
    written += b" " * (-len(written) % 8)
    path.write_bytes(struct.pack("<Q", len(written)) + written + data)
