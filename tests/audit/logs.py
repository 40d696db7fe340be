"""Rows of logs, in the shapes that their writers give them."""

import json
from pathlib import Path

NOON = 1_790_078_400  # 2026-09-22 12:00 UTC
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
TOOL = {"type": "function", "function": {"name": "find_parcel", "parameters": SCHEMA}}
USAGE = {"prompt_tokens": 20, "completion_tokens": 30, "total_tokens": 50}


def asking(text="Where is my parcel?", **fields):
    return {"model": "fast", "messages": [{"role": "user", "content": text}], **fields}


def saying(content="It is on its way.", finish="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": USAGE}


def calling(arguments='{"id": "4100"}'):
    function = {"name": "find_parcel", "arguments": arguments}
    call = {"id": "c", "type": "function", "function": function}
    return saying(None, "tool_calls", tool_calls=[call])


def chunks(finish="stop"):
    deltas = [({"role": "assistant", "content": "It is "}, None), ({"content": "here."}, finish)]
    return [{"choices": [{"index": 0, "delta": d, "finish_reason": end}]} for d, end in deltas]


def pair(response=None, request=None, **fields):
    return {"request": request or asking(), "response": response or saying(), **fields}


def litellm(number=0, response=None, request=None, **fields):
    """Return a logging payload. The rows go to three backends in turn, 600 an hour."""
    request = dict(request or asking())
    return {
        "call_type": "acompletion",
        "status": "success",
        "model_group": request.pop("model"),
        "api_base": f"http://gpu-{number % 3}:8000/v1",
        "startTime": NOON + 6 * number,
        "messages": request.pop("messages"),
        "model_parameters": request,
        "response": saying() if response is None else response,
        "error_information": {"error_code": "", "error_message": ""},
        **fields,
    }


def failed(number, status, message="no"):
    error = {"error_code": str(status), "error_message": message}
    return litellm(number, {}, status="failure", error_information=error)


def write_log(rows, name="log.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name
