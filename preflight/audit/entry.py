"""Find in a log's row what was asked, what came back, from where and when, and grade it."""

import math
import re
from contextlib import suppress
from functools import cached_property, lru_cache

from ..config.deployment import BACKEND_HEADER
from ..config.urls import backend_name
from ..evals.request_log import (
    api_named_in,
    api_of,
    body_in,
    is_cut_by_litellm,
    request_in,
    route_of,
)
from ..latency.records.starts import moment
from ..send.sample import Sample
from ..wire import untrusted
from ..wire.failures import refusal
from ..wire.logged import LoggedReply
from ..wire.protocols import PROTOCOLS
from ..wire.protocols.base import without
from ..wire.reply import Problem, Reply
from ..wire.request import Request
from ..wire.untrusted import Json, as_dict, as_text, dumps
from .traits import HUNG_UP, REFUSED, WAS_GIVEN_UP, WAS_REFUSED, Traits, traits_of

_REPLY_KEYS = ("response", "response_body", "reply", "result")
_STATUS_KEYS = ("status_code", "status", "http_status", "error_code", "code")
_BACKEND_KEYS = ("api_base", "backend", "replica", "upstream", "base_url")
_TIME_KEYS = ("startTime", "timestamp", "@timestamp", "time", "ts", "start", "start_time")
_TIME_KEYS_OF_A_REPLY = ("created", "created_at")
_EARLIEST, _LATEST = 1e9, 1e10
_HUNG_UP = 499
_CANCELLED = {"cancelled", "canceled", "aborted", "client_disconnected", "batch_cancelled"}
_UNANSWERED = {"queued", "in_progress", "expired", "batch_expired"}
_FAILED = {"failure", "failed", "error", "errored"}
# Anthropic's batch results name the kind of an error, and give no status.
_ERRORS_OF_CLIENTS = ("invalid_request_error", "BadRequestError", "request_too_large")
_LONG_PROMPT_TOKENS = 16_384
_REDACTED = re.compile(
    r"(?i)\W{0,3}redacted\b.{0,30}|\*{3,12}"
    r"|[\[<(*]+[\w ]{0,20}(?:redacted|omitted|masked|hidden|removed|scrubbed).{0,30}[\]>)*]"
)
# A logger that assembles a stream loses these, or counts the tokens itself.
_LOST_IN_ASSEMBLY = {"logprobs-missing", "logprobs-wrong", "usage-wrong", "max-tokens-ignored"}
# These are no faults in a reply that consists of something other than text and function calls.
_NEED_TEXT_OR_CALLS = {
    *("empty-reply", "answer-in-reasoning", "tool-call-lost", "output-lost", "tool-finish-wrong"),
    *("tool-choice-ignored", "tool-call-incomplete", "finish-reason-invalid", "usage-wrong"),
    *("max-tokens-ignored", "tool-name-unknown", "block-not-opened"),
}
_CLIENT_KEYS = ("user_api_key_hash", "user_api_key", "api_key", "client", "client_id")

_name_of = lru_cache(maxsize=1024)(backend_name)


class NotTheServesError(Exception):
    """The row says nothing about a serve. The message completes "N requests were ..."."""


class Entry:
    """One row of a log. Its methods raise ValueError if the row can't be understood."""

    def __init__(self, row: Json) -> None:
        # A row may be its own body. Left in, the reply would pass for a part of the prompt.
        self.row, self.body = row, without(body_in(row), *_REPLY_KEYS)
        self.route = route_of(row, self.body)
        # These are the kinds of traffic that it belongs to, once it is graded.
        self.kinds: list[str] = []
        self.traits: Traits = {}
        # This names a refusal, and quotes nothing of it.
        self.refusal = ""
        logged = next(filter(None, map(row.get, _REPLY_KEYS)), None)
        if logged is None and "request" in row:
            logged = row.get("body")
        # Batch files and gateways wrap the reply, with its status and headers.
        self._wrapper = as_dict(logged)
        inner = [self._wrapper[key] for key in ("body", "chunks") if key in self._wrapper]
        if "result" in row and "message" in self._wrapper:
            inner = [self._wrapper["message"]]
        self._logged = inner[0] if inner else logged

    @cached_property
    def _reply(self) -> LoggedReply:
        return LoggedReply.of(self._logged)

    @property
    def backend(self) -> str | None:
        for url in filter(None, map(as_text, map(self.row.get, _BACKEND_KEYS))):
            return _name_of(url)
        for holder in (self._wrapper, self.row):
            for name, url in as_dict(
                holder.get("headers") or holder.get("response_headers")
            ).items():
                if name.lower() == BACKEND_HEADER and as_text(url):
                    return _name_of(url)
        url = as_text(self.row.get("url") or as_dict(self.row.get("request")).get("url")) or ""
        return _name_of(url) if url.startswith("http") else None

    @property
    def time(self) -> float | None:
        """Return the epoch seconds at which it was asked or answered."""
        given = next(filter(None, map(self.row.get, _TIME_KEYS)), None)
        for holder in () if given else (self.row, self._reply.head):
            given = given or next(filter(None, map(holder.get, _TIME_KEYS_OF_A_REPLY)), None)
        with suppress(ValueError, StopIteration, OverflowError, TypeError):
            seconds = float(given) if isinstance(given, int | float | None) else moment(given)  # type: ignore[arg-type]
            while _LATEST < seconds < math.inf:  # Milli-, micro- or nanoseconds.
                seconds /= 1000
            return seconds if _EARLIEST < seconds <= _LATEST else None
        return None

    @cached_property
    def _metadata(self) -> Json:
        metadata = self.row.get("metadata")
        return as_dict(untrusted.parse(metadata) if isinstance(metadata, str) else metadata)

    @property
    def sources(self) -> list[tuple[str, int]]:
        """Identify its client and its conversation, by which a router may choose the backend."""
        keys = (holder.get(key) for holder in (self._metadata, self.row) for key in _CLIENT_KEYS)
        turns = self.body.get("messages") or self.body.get("input") or self.body.get("prompt")
        if isinstance(turns, list):
            turns = next((turn for turn in turns if as_dict(turn).get("role") == "user"), None)
        named = {"client": next(filter(None, keys), self.body.get("user")), "conversation": turns}
        return [(kind, hash(dumps(name))) for kind, name in named.items() if name]

    @property
    def came_as_messages(self) -> bool:
        """Return whether the row says so. Its body may still read as chat."""
        return api_named_in(self.row).endswith("messages")

    def api(self) -> str:
        """Return the API of the request. Its reply settles what the body leaves open."""
        named, body = api_named_in(self.row), self.body
        try:
            return api_of(self.row, body)
        except ValueError:
            if "embedding" in named or "rerank" in named or "query" in body:
                return "embeddings" if "embedding" in named else "rerank"
            if "prompt" in body and named in ("", "completions"):
                return "completions"
            if "input" in body and self._reply.api in ("responses", "embeddings"):
                return self._reply.api
            raise

    def faults(self) -> list[Problem]:
        """Return what the rules find. Raise NotTheServesError if no serve is to blame or credit."""
        failure = self._failure()
        if str(self.row.get("cache_hit")).lower() == "true":
            raise NotTheServesError("answered by a cache")
        self.kinds = self._kinds_of_request()
        self.traits = {WAS_REFUSED: False, WAS_GIVEN_UP: False}
        if failure:
            return [failure]
        request, reply = self._exchange()
        sample = Sample(reply, ours=False)
        # A base model has no end to stop at.
        found = sample.faults_without_rambling if reply.api == "completions" else sample.faults
        if found:
            excused = self._excused(request, reply)
            found = [problem for problem in found if problem.code not in excused]
        if not found and PROTOCOLS[reply.api or "chat"].generates:
            self.traits |= traits_of(reply)
        if reply.calls or any(problem.code.startswith("tool-") for problem in found):
            self.kinds.append("with tool calls")
        if (reply.prompt_tokens or 0) >= _LONG_PROMPT_TOKENS:
            self.kinds.append("with long prompts")
        return found

    def _kinds_of_request(self) -> list[str]:
        body = self.body
        kinds = ["in streams" if body.get("stream") else "outside streams"]
        if body.get("tools"):
            kinds.append("with tools")
        with suppress(ValueError):
            if (api := self.api()) != "chat" or self.came_as_messages:
                kinds.append(f"over {'messages' if api == 'chat' else api}")
            if PROTOCOLS[api].request(body).format:
                kinds.append("with a response format")
        return kinds

    def _failure(self) -> Problem | None:
        """Return why the request failed, if the log says that it did."""
        row, wrapper, metadata = self.row, self._wrapper, self._metadata
        error = row.get("error_information") or metadata.get("error_information") or {}
        if not any(as_dict(error).values()):
            error = row.get("error") or row.get("error_str") or self._reply.head.get("error")
        error = as_dict(error).get("error") or error
        holders = (wrapper, row, as_dict(error), self._reply.head)
        marks = [
            str(h[key]).lower().removesuffix(".0")
            for h in holders
            for key in _STATUS_KEYS
            if key in h
        ]
        marks.append(str(wrapper.get("type")))
        statuses = [int(mark) for mark in marks if len(mark) == 3 and mark.isdecimal()]
        flags = (h.get(key) is True for h in (row, metadata) for key in _CANCELLED)
        if _HUNG_UP in statuses or not _CANCELLED.isdisjoint(marks) or any(flags):
            self.traits = {WAS_GIVEN_UP: True}
            raise NotTheServesError(HUNG_UP)
        if not _UNANSWERED.isdisjoint(marks):
            raise ValueError("it had not been answered")
        status = next((status for status in statuses if status >= 300), None)
        if not (status or error or not _FAILED.isdisjoint(marks)):
            return None
        told = as_dict(error).get("error_message") or untrusted.error_message({"error": error})
        message = str(told or untrusted.error_message(self._reply.head) or self._reply.text)
        if status is None and as_dict(error).get("type") in _ERRORS_OF_CLIENTS:
            status = 400
        if status is None or statuses[:1] == [200]:
            is_inside = 200 in statuses
            return Problem("error-inside-200" if is_inside else "http-error", message)
        problem = refusal(status, message)
        if 400 <= status < 500 and status != 408 and problem.code != "tool-parser-missing":
            self.traits = {WAS_REFUSED: True}
            self.refusal = f"HTTP {status} ({problem.code})".removesuffix(" (http-error)")
            raise NotTheServesError(REFUSED)
        return Problem("timeout", problem.message) if status in (408, 504) else problem

    def _exchange(self) -> tuple[Request, Reply]:
        logged = self._reply
        if "model_parameters" in self.row and self._is_of_another_api():
            raise NotTheServesError("of an API whose replies are not graded in this log's format")
        if not self._logged:
            raise ValueError("it has no reply")
        if is_cut_by_litellm(logged.text) or self._logged == "redacted-by-litellm":
            raise ValueError("LiteLLM redacted or truncated its reply")
        api = self.api()
        protocol = PROTOCOLS[api]
        is_chat_like = api in ("chat", "messages", "responses")
        request = request_in(self.body, api) if is_chat_like else protocol.request(self.body)
        # A proxy's error page is a fault. Any other text may be all that the logger keeps.
        is_a_page = logged.text.lstrip()[:9].lower().startswith(("<html", "<!doctype"))
        if not (logged.api or is_a_page):
            raise ValueError("its reply is not in the format of any API")
        if not (protocol.generates or request.inputs):
            raise ValueError("its inputs are not texts")
        reply = logged.read(request, logged.api or api)
        if request.stream and not logged.is_stream and len(reply.choices) < request.choices:
            raise ValueError("the logger merged the choices of its stream")
        texts = [reply.text, *(call.raw_arguments for call in reply.calls)]
        if any(map(_REDACTED.fullmatch, texts)):
            raise ValueError("its reply is redacted")
        return request, reply

    def _is_of_another_api(self) -> bool:
        try:
            return not PROTOCOLS[self.api()].generates
        except ValueError as error:
            return "not a conversation" in str(error)

    def _excused(self, request: Request, reply: Reply) -> set[str]:
        """Return the codes that this row may show through no fault of the serve."""
        excused = set[str]()
        if request.stream and not self._reply.is_stream:
            excused |= _LOST_IN_ASSEMBLY
        if not isinstance(self._logged, str):  # A list of events has no [DONE].
            excused.add("done-missing")
        if self._reply.has_other_output:
            excused |= _NEED_TEXT_OR_CALLS
        # The log may keep only the messages, or list tools in a way that the rules don't know.
        if not request.tools or '"namespace"' in dumps(request.tool_definitions):
            excused.add("tool-name-unknown")
        if request.stop:  # The answer may have begun with a stop string.
            excused.add("empty-reply")
        if request.fields.get("echo"):  # The first token of a prompt has no logprob.
            excused.add("logprobs-wrong")
        if reply.prompt_tokens is None:  # An export may have written the counts as 20.0 or "20".
            excused.add("usage-wrong")
        return excused
