"""Write a model folder that has no weights."""

import itertools
import json

_PLAIN_MATCH = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


def write_model(family, base_tokenizer, template, folder, *, stock):
    """Use the base's byte-level BPE, with the family's added tokens and its template."""
    tokenizer, tokens = json.loads(base_tokenizer.read_text()), family.tokens
    replaced = {token["content"] for token in tokenizer["added_tokens"]}
    vocab = {text: i for text, i in tokenizer["model"]["vocab"].items() if text not in replaced}
    special = list(dict.fromkeys(tokens.special.split() + tokens.stops.split()))
    free_ids = itertools.count(max(vocab.values()) + 1)
    ids = dict(zip(special + tokens.plain.split(), free_ids, strict=False))
    tokenizer["model"]["vocab"] = vocab
    tokenizer["added_tokens"] = [
        {"id": i, "content": text, "special": text in special, **_PLAIN_MATCH}
        for text, i in ids.items()
    ]
    files = {
        "tokenizer": tokenizer,
        "tokenizer_config": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": tokens.eos,
            "bos_token": tokens.bos,
        },
        "generation_config": {"eos_token_id": [ids[stop] for stop in tokens.stops.split()]},
        "config": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": max(ids.values()) + 1,
            "max_position_embeddings": 32768,
            "transformers_version": "5.0.0",
            "num_hidden_layers": 1,
            "eos_token_id": ids[tokens.eos],
            **family.config,
        },
    }
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    if template:
        text = template.read_text()
        for old, new in (family.edits if stock else family.edits | family.workaround).items():
            assert old in text
            text = text.replace(old, new)
        (folder / "chat_template.jinja").write_text(text)
