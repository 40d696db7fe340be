"""Describe why there is no reply, in the same words for every transport."""

import re
import ssl
from urllib.parse import urlsplit

from ..config.secrets import Redactor
from . import untrusted
from .reply import Problem
from .untrusted import excerpt, one_line

MIB = 1024 * 1024
_REFUSALS = [
    (
        "context-too-small",
        r"maximum context|context (size|length|window)|ContextWindowExceeded|max_model_len"
        r"|maximum (allowed|model) length|(prompt|input) (is )?too (long|large)"
        r"|must have less than \d+ tokens",
    ),
    ("tool-parser-missing", r"tool-call-parser|requires --jinja|does not support tools"),
    ("template-broken", r"chat template"),
    ("model-not-found", r"model.{0,120}(not found|does not exist)|invalid model"),
]


def refusal(status: int, message: str) -> Problem:
    """Classify an HTTP error by its message, if the wording is known."""
    seen = f"HTTP {status}: {excerpt(message, 300) or 'no message'}"
    if status in (401, 403):
        return Problem("auth-rejected", seen)
    if status == 429:
        return Problem("rate-limited", seen)
    if status == 503 and "loading" in message.lower():
        return Problem("serve-loading", seen)
    for code, pattern in _REFUSALS:
        if re.search(pattern, message[:4000], re.IGNORECASE):
            return Problem(code, seen)
    return Problem("http-error", seen)


def describe_error(status: int, headers: dict[str, str], body: str) -> Problem:
    if 300 <= status < 400:
        target = headers.get("location", "elsewhere")
        return Problem("http-error", f"HTTP {status}: a redirect to {target}, never followed")
    message = untrusted.error_message(untrusted.parse(body)) or one_line(body, 4000)
    problem = refusal(status, message)
    is_busy = status in (503, 529) and is_queue_full(message)
    return Problem("rate-limited", problem.message) if is_busy else problem


def is_queue_full(message: str) -> bool:
    """Recognise how SGLang, Ollama and others turn a request away when they are busy."""
    return bool(re.search(r"(?i)queue is full|server busy|overloaded|no slot", message[:4000]))


def connect_failure(error: Exception, url: str) -> Problem:
    host, cause = urlsplit(url).netloc, _first_cause(error)
    if isinstance(cause, ssl.SSLError):
        return Problem("tls-failed", f"TLS with {host} failed: {cause}")
    why = "connection refused" if isinstance(cause, ConnectionRefusedError) else _words(cause)
    return Problem("unreachable", f"can't connect to {host}: {why}")


def lost_connection(error: Exception, url: str, redact: Redactor) -> Problem:
    why = excerpt(redact(_words(_first_cause(error))))
    return Problem("connection-lost", f"the connection to {urlsplit(url).netloc} broke: {why}")


def endless(limit: int) -> Problem:
    return Problem("reply-endless", f"the reply had not ended after {limit // MIB} MiB")


def _first_cause(error: BaseException) -> BaseException:
    """Find the original error, since each layer wraps the one below and often drops its message."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    wrapped = [inner for inner in (error.__cause__, *members) if isinstance(inner, BaseException)]
    return _first_cause(wrapped[0]) if wrapped else error


def _words(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
