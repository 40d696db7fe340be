"""The formats that the scripted vLLM can speak, and the parsers that each needs."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tokens:
    """Added tokens, separated by spaces. Parsers depend on which of them are special."""

    stops: str  # These end a turn, and the first is EOS.
    special: str  # skip_special_tokens removes these,
    plain: str = ""  # and keeps these.
    bos: str | None = None

    @property
    def eos(self):
        return self.stops.split()[0]


@dataclass(frozen=True)
class Family:
    # "PACKAGE/NAME", or None where vLLM has the format in Python.
    template: str | None
    tool_parser: str
    reasoning_parser: str | None
    tokens: Tokens
    # What the model writes before and after a thought.
    think: tuple[str, str] | None = None
    # The model opens a thought by itself if the prompt holds this.
    opens_if: str | None = None
    # What ends a turn of text and a turn of calls, where the template writes nothing.
    ends: tuple[str, str] | None = None
    most_calls: int | None = None
    # Replacements to make in the template's text.
    edits: dict = field(default_factory=dict)
    # More of them, which an operator needs to get around a fault of vLLM that fails the gate.
    workaround: dict = field(default_factory=dict)
    config: dict = field(default_factory=dict)
    flags: tuple[str, ...] = ()

    @property
    def is_harmony(self):
        return self.tool_parser == "openai"


_THINK = "<think> </think>"
_XML = f"{_THINK} <tool_call> </tool_call> <tool_response> </tool_response>"
_TIGHT, _LOOSE = ("<think>", "</think>"), ("<think>\n", "\n</think>\n\n")
_KIMI_PROMPT = "add_generation_prompt -%}\n  <|im_assistant|>assistant<|im_middle|>"
_IDS = "tool_response_queue.ids"

QWEN = Tokens("<|im_end|> <|endoftext|>", "<|im_start|>", _XML)
GLM = Tokens(
    "<|endoftext|> <|user|> <|observation|>",
    "[gMASK] <sop> <|system|> <|assistant|>",
    f"{_XML} <arg_key> </arg_key> <arg_value> </arg_value>",
)
DEEPSEEK = Tokens(
    "<｜end▁of▁sentence｜>",
    "<｜begin▁of▁sentence｜>",
    f"{_THINK} <｜User｜> <｜Assistant｜> ｜DSML｜ <｜tool▁sep｜> "
    + " ".join(
        f"<｜tool▁{part}▁{edge}｜>"
        for part in ("call", "calls", "output", "outputs")
        for edge in ("begin", "end")
    ),
    bos="<｜begin▁of▁sentence｜>",
)
KIMI = Tokens(
    "<|im_end|>",
    "<|im_user|> <|im_assistant|> <|im_system|> <|im_middle|>",
    f"{_THINK} <|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_begin|> "
    "<|tool_call_argument_begin|> <|tool_call_end|>",
)
GEMMA = Tokens(
    "<eos> <turn|> <|tool_response>",
    "<bos> <|turn> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|> "
    '<tool_response|> <|"|>',
    bos="<bos>",
)
LLAMA = Tokens(
    "<|eot_id|> <|eom_id|>",
    "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|python_tag|>",
    bos="<|begin_of_text|>",
)
# These are in the order of their ids, which the harmony library fixes.
HARMONY = Tokens(
    "<|return|> <|call|>",
    "<|startoftext|> <|endoftext|> <|r0|> <|r1|> <|return|> <|constrain|> <|r4|> <|channel|> "
    "<|start|> <|end|> <|message|> <|r9|> <|r10|> <|r11|> <|call|>",
)

FAMILIES = {
    "qwen3": Family("trl/qwen3", "hermes", "qwen3", QWEN, _LOOSE, opens_if=""),
    "qwen3.6": Family("trl/qwen3_6", "qwen3_coder", "qwen3", QWEN, _LOOSE),
    "qwen3-coder": Family("trl/qwen3_coder", "qwen3_coder", None, QWEN),
    "glm4.7": Family(
        "trl/glm4_7", "glm47", "glm45", GLM, _TIGHT, ends=("<|user|>", "<|observation|>")
    ),
    "deepseek3.2": Family(
        None,
        "deepseek_v32",
        "deepseek_v3",
        DEEPSEEK,
        _TIGHT,
        flags=("--tokenizer-mode", "deepseek_v32"),
    ),
    "deepseek4": Family(
        None,
        "deepseek_v4",
        "deepseek_v4",
        DEEPSEEK,
        _TIGHT,
        flags=("--tokenizer-mode", "deepseek_v4"),
    ),
    "kimi-k2": Family(
        "llama-cpp-python/Kimi-K2-Thinking",
        "kimi_k2",
        "kimi_k2",
        KIMI,
        _TIGHT,
        opens_if="",
        # llama.cpp's copy changes a list in place, which vLLM's Jinja sandbox forbids.
        edits={
            f"_ = {_IDS}.append(formatted_id)": f"{_IDS} = {_IDS} + [formatted_id]",
            f"{_IDS}.pop(0)": f"{_IDS}[0] -%}}{{%- set {_IDS} = {_IDS}[1:]",
        },
        workaround={_KIMI_PROMPT: f"{_KIMI_PROMPT}<think>"},
        flags=("--hf-overrides", '{"model_type":"kimi_k2"}'),
    ),
    "gemma4": Family(
        "trl/gemma4_v10",
        "gemma4",
        "gemma4",
        GEMMA,
        ("<|channel>thought\n", "\n<channel|>"),
        opens_if="<|think|>",
    ),
    "gpt-oss": Family(
        None,
        "openai",
        "openai_gptoss",
        HARMONY,
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
        opens_if="",
        config={"model_type": "gpt_oss", "layer_types": ["full_attention"]},
    ),
    "llama3.1": Family("trl/llama3_1", "llama3_json", None, LLAMA, most_calls=1),
}
