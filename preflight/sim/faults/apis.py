"""Faults and harmless differences of the APIs that engines and routers translate from chat."""

from .. import tokenizer
from ..exchange import Exchange, Json, RefusalError
from .registry import fault


def _drop(exchange: Exchange, unwanted: list[Json]) -> None:
    exchange.events = [event for event in exchange.events if all(event is not u for u in unwanted)]


def _tool_starts(exchange: Exchange) -> list[Json]:
    starts = exchange.of_type("content_block_start")
    return [start for start in starts if start["content_block"]["type"] == "tool_use"]


# Reported: https://github.com/BerriAI/litellm/issues/34692
@fault("adapter", api="messages")
def messages_end_turn_on_call(exchange: Exchange) -> None:
    """A streamed tool_use block comes with the stop_reason end_turn."""
    for event in exchange.of_type("message_delta"):
        if event["delta"]["stop_reason"] == "tool_use":
            event["delta"]["stop_reason"] = "end_turn"


# Reported: https://github.com/ollama/ollama/issues/17101
@fault("adapter", api="messages", needs_thinking=True)
def messages_index_reused(exchange: Exchange) -> None:
    """The block after the thinking has the thinking's index."""
    for event in exchange.bodies():
        if "index" in event:
            event["index"] = 0


# Reported: https://github.com/sgl-project/sglang/pull/24294
@fault("adapter", api="messages")
def messages_text_in_tool_block(exchange: Exchange) -> None:
    """The line break after a call is sent as text, into the call's block."""
    for start in _tool_starts(exchange):
        stop = exchange.events.index({"type": "content_block_stop", "index": start["index"]})
        text = {"index": start["index"], "delta": {"type": "text_delta", "text": "\n"}}
        exchange.events.insert(stop, {"type": "content_block_delta", **text})


# Reported: https://github.com/BerriAI/litellm/pull/12184
@fault("adapter", api="messages")
def messages_tool_block_unopened(exchange: Exchange) -> None:
    """A call's deltas come with no content_block_start."""
    _drop(exchange, _tool_starts(exchange))


# Reported: https://github.com/musistudio/claude-code-router/issues/1725
@fault("adapter", api="messages")
def messages_tool_block_unclosed(exchange: Exchange) -> None:
    """A call gets no content_block_stop."""
    calls = [start["index"] for start in _tool_starts(exchange)]
    _drop(exchange, [e for e in exchange.of_type("content_block_stop") if e["index"] in calls])


# Reported: https://github.com/BerriAI/litellm/pull/12184
@fault("adapter", api="messages")
def messages_stream_usage_zero(exchange: Exchange) -> None:
    """A stream's usage is all zeros."""
    for event in exchange.of_type("message_start", "message_delta"):
        event.get("message", event)["usage"] = {"input_tokens": 0, "output_tokens": 0}


# Reported: https://github.com/Portkey-AI/gateway/pull/1379
@fault("template", api="messages")
def messages_count_omits_tools(exchange: Exchange) -> None:
    """count_tokens leaves the tools out."""
    if exchange.cap is None:
        exchange.tools = []


@fault("template", api="messages", harmless=True)
def messages_refuses_thinking_off(exchange: Exchange) -> None:
    """The model always thinks, and a request that turns thinking off gets HTTP 400."""
    exchange.thinks = True
    if exchange.switch is False:
        raise RefusalError(400, "This model always reasons, and that can't be turned off.")


@fault("adapter", api="messages", harmless=True)
def messages_blocks_overlap(exchange: Exchange) -> None:
    """There are pings, and every block stays open until the last has ended."""
    _drop(exchange, stops := exchange.of_type("content_block_stop"))
    for end in exchange.of_type("message_delta"):
        at = exchange.events.index(end)
        exchange.events[at:at] = [{"type": "ping"}, *stops]


@fault("adapter", api="messages", harmless=True)
def messages_empty_first_block(exchange: Exchange) -> None:
    """A stream opens with an empty text block, and ends with [DONE]."""
    if exchange.of_type("message_start"):
        for event in (body for body in exchange.bodies() if "index" in body):
            event["index"] += 1
        exchange.events[1:1] = [
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "text", "text": ""},
            },
            {"type": "content_block_stop", "index": 0},
        ]
        exchange.events.append("data: [DONE]\n\n")


@fault("adapter", api="messages", harmless=True)
def messages_usage_at_the_end(exchange: Exchange) -> None:
    """message_start counts no input tokens, and message_delta does."""
    for event in exchange.of_type("message_start"):
        event["message"]["usage"] = {"input_tokens": 0, "output_tokens": 0}
    for event in exchange.of_type("message_delta"):
        event["usage"] = exchange.whole["usage"]


# Reported: https://github.com/BerriAI/litellm/issues/22102
@fault("adapter", api="responses")
def responses_items_unannounced(exchange: Exchange) -> None:
    """Deltas come with no response.output_item.added before them."""
    _drop(exchange, exchange.of_type("response.output_item.added", "response.content_part.added"))


# Reported: https://github.com/Oaklight/llm-rosetta/issues/56
@fault("adapter", api="responses")
def responses_items_never_done(exchange: Exchange) -> None:
    """No item gets its response.output_item.done."""
    _drop(exchange, exchange.of_type("response.output_item.done"))


# Reported: https://github.com/vllm-project/vllm/pull/30223
@fault("adapter", api="responses")
def responses_final_output_empty(exchange: Exchange) -> None:
    """The response that ends a stream has no output."""
    for event in exchange.of_type("response.completed"):
        event["response"] = event["response"] | {"output": []}


# Reported: https://github.com/Oaklight/llm-rosetta/issues/56
@fault("adapter", api="responses")
def responses_final_lacks_id(exchange: Exchange) -> None:
    """The response that ends a stream has no id."""
    for event in exchange.of_type("response.completed"):
        event["response"] = {key: value for key, value in event["response"].items() if key != "id"}


# Reported: https://github.com/vllm-project/vllm/issues/24184
@fault("adapter", api="responses")
def responses_cut_says_completed(exchange: Exchange) -> None:
    """A response that met max_output_tokens has the status completed."""
    exchange.whole |= {"status": "completed", "incomplete_details": None}
    for event in exchange.of_type("response.incomplete"):
        event["type"] = "response.completed"


@fault("template", api="responses")
def responses_forgets_previous(exchange: Exchange) -> None:
    """previous_response_id is accepted, and nothing is remembered."""
    if exchange.body.get("previous_response_id"):
        del exchange.turns[:-1]


# Reported: https://github.com/vllm-project/vllm/pull/56285
@fault("adapter", api="responses")
def responses_call_ids_differ(exchange: Exchange) -> None:
    """The response that ends a stream gives its calls new ids."""
    for item in exchange.whole["output"] if exchange.streamed else ():
        if "call_id" in item:
            item["call_id"] += "-final"


@fault("adapter", api="responses", harmless=True)
def responses_call_in_one_piece(exchange: Exchange) -> None:
    """A call's arguments come only with its end, and the stream ends with [DONE]."""
    _drop(exchange, exchange.of_type("response.function_call_arguments.delta"))
    exchange.events += ["data: [DONE]\n\n"] * exchange.streamed


@fault("adapter", api="responses", harmless=True)
def responses_final_ids_fresh(exchange: Exchange) -> None:
    """The messages and reasoning of the final response have new ids."""
    for item in exchange.whole["output"]:
        item["id"] += "" if "call_id" in item else "-final"


# Reported: https://github.com/ollama/ollama/issues/5544
@fault("template", api="completions")
def completions_templated(exchange: Exchange) -> None:
    """A bare prompt is laid out as a user's message."""
    exchange.turns[0].text = tokenizer.render([("user", exchange.turns[0].text)])


# Reported: https://github.com/ai-dynamo/dynamo/pull/3823
@fault("template", api="completions")
def completions_echo_ignored(exchange: Exchange) -> None:
    """echo is accepted, and dropped."""
    exchange.body.pop("echo", None)


# Reported: https://github.com/openai/openai-python/issues/90
@fault("adapter", api="completions")
def completions_last_prompt_only(exchange: Exchange) -> None:
    """Of a list of prompts, only the last gets its choice."""
    if isinstance(exchange.body["prompt"], list) and not exchange.streamed:
        del exchange.whole["choices"][:-1]


# Reported: https://github.com/ggml-org/llama.cpp/issues/8634
@fault("template", api="completions")
def completions_cap_ignored(exchange: Exchange) -> None:
    """max_tokens has no effect on this route."""
    exchange.cap = None


# Reported: https://github.com/BerriAI/litellm/issues/8349
@fault("adapter", api="completions")
def completions_stream_usage_zero(exchange: Exchange) -> None:
    """A stream's usage counts no prompt tokens."""
    for usage in filter(None, (body.get("usage") for body in exchange.bodies())):
        if exchange.streamed:
            usage |= {"prompt_tokens": 0, "total_tokens": usage["completion_tokens"]}


@fault("model", api="completions", harmless=True)
def completions_ends_at_once(exchange: Exchange) -> None:
    """The model takes a whole sentence for the end of its text."""
    if exchange.prompt().endswith("."):
        exchange.content = ""


@fault("model", api="completions", harmless=True)
def completions_goes_on_as_a_chat(exchange: Exchange) -> None:
    """After its answer the model makes up a dialogue."""
    exchange.content = exchange.content.replace("\nAnd there", "\nUser: there")
