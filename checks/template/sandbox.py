"""Render chat templates as transformers does. This runs as a child process, with limits.

Jinja's sandbox keeps a template away from Python, but not from looping or filling the memory.
The job comes as JSON on stdin. The answer is {"results": [...]}, or {"stopped": why}.
"""

import json
import resource
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

_MEMORY_MIB = 512
_LONGEST_PROMPT = 100_000


def _tojson(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Write JSON without sorting keys or escaping for HTML, which Jinja's own filter would do."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: object) -> NoReturn:
    raise ValueError(message)


def _run(job: dict[str, Any]) -> dict[str, Any]:
    from jinja2 import TemplateSyntaxError, nodes
    from jinja2.exceptions import SecurityError
    from jinja2.ext import Extension, loopcontrols
    from jinja2.parser import Parser
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """The tag marks the assistant's text for training, and changes no output."""

        tags = {"generation"}

        def parse(self, parser: Parser) -> nodes.Node:
            next(parser.stream)
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = _tojson
    environment.globals["raise_exception"] = _raise_exception
    compiled = cache(environment.from_string)
    results = []
    for render in job["renders"]:
        # SIGPROF ends the process even inside a long operation in C.
        signal.setitimer(signal.ITIMER_PROF, job["cpu_s"])
        now = datetime.fromisoformat(render["now"])
        # A function, unlike a bound method, gives a template no access to an object.
        clock = {"strftime_now": lambda layout, now=now: now.strftime(layout)}
        try:
            text = compiled(job["templates"][render["template"]]).render(
                clock | render["variables"]
            )
            text.encode()
        except TemplateSyntaxError as error:
            return {"stopped": f"it is not valid Jinja: line {error.lineno}: {error.message}"}
        except MemoryError:
            return {"stopped": f"it needs over {_MEMORY_MIB} MiB of memory"}
        except RecursionError:
            return {"stopped": "it calls itself without end"}
        except (SecurityError, OverflowError) as error:
            return {"stopped": f"Jinja's sandbox refused it: {str(error)[:200]}"}
        except Exception as error:
            results.append({"error": str(error)[:200] or type(error).__name__})
            continue
        if len(text) > _LONGEST_PROMPT:
            return {"stopped": f"it makes {len(text):,} characters of a short chat"}
        results.append({"text": text})
    signal.setitimer(signal.ITIMER_PROF, 0)
    return {"results": results}


def main() -> None:
    job = json.loads(sys.stdin.read())
    sys.path[:] = job["path"]
    import jinja2.sandbox  # noqa: F401  (It is loaded before the limits apply.)

    limits = {
        resource.RLIMIT_AS: _MEMORY_MIB * 2**20,
        resource.RLIMIT_CPU: job["total_cpu_s"],
        resource.RLIMIT_CORE: 0,
    }
    for kind, most in limits.items():
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    json.dump(_run(job), sys.stdout)


if __name__ == "__main__":
    main()
