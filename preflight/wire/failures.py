"""What went wrong below the API, in the same words whichever way a request was sent."""

import ssl
from urllib.parse import urlsplit

from ..config.secrets import Redactor
from .reply import Problem
from .untrusted import excerpt

MIB = 1024 * 1024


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
    """Each layer wraps the error of the one below, and often drops its words."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    wrapped = [each for each in (error.__cause__, *members) if isinstance(each, BaseException)]
    return _first_cause(wrapped[0]) if wrapped else error


def _words(error: BaseException) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
