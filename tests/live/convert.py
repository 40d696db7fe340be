"""Turn a Granite 4.0 or SmolLM3 safetensors folder into a Q8_0 GGUF file, without torch."""

import json
import struct

import gguf
import numpy as np

Q8_0 = gguf.GGMLQuantizationType.Q8_0
# By the config's model_type: llama.cpp's names for the architecture and for the pre-tokenizer.
FAMILIES = {
    "granitemoehybrid": ("granite", "dbrx"),
    "smollm3": ("smollm3", "llama-bpe"),
    "llama": ("llama", "dbrx"),
}


def convert(folder, target):
    config, tokenizer = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer")
    )
    architecture, pre_tokenizer = FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, architecture)
    writer.add_name(architecture)
    _add_architecture(writer, config)
    _add_tokenizer(writer, config, tokenizer)
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_chat_template((folder / "chat_template.jinja").read_text())
    for shard in sorted(folder.glob("model*.safetensors")):
        _add_tensors(writer, config, shard)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if "logits_scaling" in config:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_tokenizer(writer, config, tokenizer):
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    kinds = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added
    }
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([kinds.get(i, gguf.TokenType.NORMAL) for i in range(len(ids))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)


def _add_tensors(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _as_llama(_read_bf16(path)):
        if heads := rotary.get(name.split(".")[-2]):
            # Transformers rotates the halves of a head; ggml rotates neighbouring pairs.
            halves = tensor.reshape(heads, 2, tensor.shape[0] // heads // 2, -1)
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(gguf_name, tensor)
        else:
            writer.add_tensor(gguf_name, gguf.quants.quantize(tensor, Q8_0), raw_dtype=Q8_0)


def _as_llama(tensors):
    """Granite stores the gate and the up projection of a layer as one tensor."""
    for name, tensor in tensors:
        if "shared_mlp.input_linear" in name:
            for part, half in zip(("gate_proj", "up_proj"), np.split(tensor, 2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _read_bf16(path):
    raw = np.memmap(path, dtype=np.uint8, mode="r")
    data_start = 8 + struct.unpack("<Q", raw[:8].tobytes())[0]
    header = json.loads(raw[8:data_start].tobytes())
    header.pop("__metadata__", None)
    for name, entry in header.items():
        assert entry["dtype"] == "BF16", entry
        start, end = (data_start + offset for offset in entry["data_offsets"])
        widened = np.asarray(raw[start:end]).view(np.uint16).astype(np.uint32) << 16
        yield name, widened.view(np.float32).reshape(entry["shape"])
