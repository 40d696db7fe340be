"""How to reach an OpenAI-compatible endpoint: a serve or a router."""

import os
import re

from pydantic import Field, JsonValue, field_validator

from ..errors import UsageError
from .fields import BaseUrl, ConfigPath, Settings, VariableName
from .nesting import require_sendable
from .secrets import Redactor, is_secret_header, secrets_in


class Endpoint(Settings):
    base_url: BaseUrl
    """The address, with or without the scheme, `/v1` or `/chat/completions`."""
    api_key_env: VariableName | None = None
    """The environment variable that holds the key."""
    headers: dict[str, str] = Field({}, repr=False)
    """Headers for every request."""
    ca_bundle: ConfigPath | None = None
    """A file of CA certificates, in place of the system's."""
    extra_body: dict[str, JsonValue] = Field({}, repr=False)
    """Fields for every request."""

    @field_validator("headers")
    @classmethod
    def _sendable(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+", name, re.ASCII) or re.search(r"[^ -~]", value):
                raise ValueError(f"the header {name!r} holds a character that HTTP can't carry")
            if name.lower() in ("content-length", "transfer-encoding"):
                raise ValueError(f"the header {name!r} is worked out for each request")
        return {name: value.strip() for name, value in headers.items()}

    @field_validator("extra_body", mode="before")
    @classmethod
    def _can_be_sent(cls, body: object) -> object:
        require_sendable(body)
        return body

    @property
    def given(self) -> set[str]:
        """Return the settings that are set already, so that no fix asks for them."""
        given = {key for key in ("ca_bundle", "timeout", "max_concurrency") if vars(self).get(key)}
        if self.api_key_env or self._header_secrets:
            given.add("key")
        return given

    def api_key(self) -> str | None:
        if self.api_key_env is None:
            return None
        key = os.environ.get(self.api_key_env, "").strip()
        # A name that is not upper case may be a pasted key, so it is not repeated.
        name = self.api_key_env if self.api_key_env.isupper() else "that api_key_env names"
        if not key:
            raise UsageError(f"the environment variable {name} is not set")
        if re.search(r"[^ -~]", key):
            raise UsageError(f"the variable {name} holds a character that HTTP can't carry")
        return key

    def redactor(self) -> Redactor:
        keys = [self.api_key() or "", *secrets_in(self.headers), *secrets_in(self.extra_body)]
        return Redactor(self._header_secrets, keys)

    @property
    def _header_secrets(self) -> list[str]:
        values = [value for name, value in self.headers.items() if is_secret_header(name, value)]
        return list(secrets_in(values, secret=True))
