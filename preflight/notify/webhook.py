"""Post messages to a URL that is a secret, and so appears in no error and no log."""

import ssl
from collections.abc import Callable
from itertools import count

import anyio
import httpx

from .. import __version__
from ..config.secrets import secret_in_variable
from ..errors import UsageError
from ..wire.untrusted import Json

_TIMEOUT_S = 10
FIRST_RETRY_S = 1.0
_LONGEST_RETRY_S = 300
# The receiver refuses this one message, so sending it again would only hold up the next.
_REFUSALS = (400, 413, 422)


class Webhook:
    def __init__(self, variable: str, warn: Callable[[str], None]) -> None:
        try:
            self._url = httpx.URL(secret_in_variable("notify_env", variable))
            is_valid = self._url.scheme in ("http", "https") and self._url.host
        except (httpx.InvalidURL, ValueError):
            is_valid = False
        if not is_valid:
            raise UsageError("`notify_env`: the variable does not hold an http or https URL")
        self._warn = warn
        self._tls = ssl.create_default_context()

    async def deliver(self, body: Json, tries: int | None = None) -> bool:
        """Post until the receiver accepts or refuses the message, or `tries` have been made."""
        delay = FIRST_RETRY_S
        for attempt in count(1):
            answer = await self._post(body)
            if isinstance(answer, int) and 200 <= answer < 300:
                return True
            is_last = answer in _REFUSALS or attempt == tries
            why = f"HTTP {answer}" if isinstance(answer, int) else answer
            outcome = "the message was not delivered" if is_last else f"retrying in {delay:g} s"
            self._warn(f"the webhook failed ({why}); {outcome}")
            if is_last:
                break
            await anyio.sleep(delay)
            delay = min(4 * delay, _LONGEST_RETRY_S)
        return False

    async def _post(self, body: Json) -> int | str:
        """Return the status, or the kind of error. An error's text may repeat the URL."""
        headers = {"user-agent": f"serve-preflight/{__version__}"}
        request = httpx.Request("POST", self._url, json=body, headers=headers)
        if self._url.userinfo:
            request = next(
                httpx.BasicAuth(self._url.username, self._url.password).auth_flow(request)
            )
        try:
            with anyio.fail_after(_TIMEOUT_S):
                # httpx's client would log the URL.
                async with httpx.AsyncHTTPTransport(verify=self._tls) as transport:
                    return (await transport.handle_async_request(request)).status_code
        except Exception as error:
            return type(error).__name__
