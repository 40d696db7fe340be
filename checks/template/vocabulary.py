"""The model's own tokenizer."""

from collections.abc import Sequence
from typing import Any

from preflight import ModelFiles

from .reference import UnusableFilesError

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Vocabulary:
    def __init__(self, files: ModelFiles) -> None:
        from tokenizers import AddedToken, Tokenizer

        # Release 1.0 changed the API, and an environment that has an engine may hold an older one.
        self._is_compiled = hasattr(Tokenizer, "compile")
        try:
            tokenizer: Any = Tokenizer.from_str(files.read_tokenizer())
            # transformers adds the tokens that only tokenizer_config.json lists.
            listed = files.tokenizer_config.get("added_tokens_decoder") or {}
            added = []
            for _, token in sorted(listed.items(), key=lambda item: int(item[0])):
                flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
                added.append(AddedToken(token["content"], **flags))
            tokenizer.add_tokens(added)
            if self._is_compiled:
                tokenizer.truncation = tokenizer.padding = None
                tokenizer = tokenizer.compile()
                by_id = tokenizer.added_tokens
            else:
                tokenizer.no_truncation()
                tokenizer.no_padding()
                by_id = tokenizer.get_added_tokens_decoder()
            bare, framed = (
                tokenizer.encode("a", add_special_tokens=on).ids for on in (False, True)
            )
        except Exception as error:  # The library raises no class of its own.
            raise UnusableFilesError(f"{files.tokenizer} can't be loaded: {error}"[:300]) from None
        self._tokenizer = tokenizer
        # The text of each control token, by its id. Some added tokens are only runs of spaces.
        self.controls: dict[int, str] = {
            token_id: token.content
            for token_id, token in by_id.items()
            if token.special or token.content.startswith(("<", "["))
        }
        # This is the token that the tokenizer puts before any text, if it is asked to.
        self.own_bos: int | None = framed[0] if framed[:1] != bare[:1] else None
        self.bos = self.own_bos
        if bos := files.special_tokens.get("bos_token"):
            self.bos = tokenizer.token_to_id(bos)
            if files.tokenizer_config.get("add_bos_token") is True:
                self.own_bos = self.bos
        given = files.generation_config.get("eos_token_id")
        self.ends = [tokenizer.token_to_id(files.special_tokens.get("eos_token", ""))]
        self.ends += given if isinstance(given, list) else [given]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def count_as_letters(self, text: str) -> int:
        """Return the length of the text if its special tokens are read as ordinary text."""
        if self._is_compiled:
            return len(
                self._tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True)
            )
        self._tokenizer.encode_special_tokens = True
        try:
            return len(self.encode(text))
        finally:
            self._tokenizer.encode_special_tokens = False

    def knows(self, token_id: int) -> bool:
        return token_id < 2**32 and self._tokenizer.id_to_token(token_id) is not None

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode([*filter(self.knows, ids)], skip_special_tokens=False))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return each token's text, or its id where it has none that can be shown."""
        texts = (self.decode([token_id]) for token_id in ids)
        return [
            text if text and "\ufffd" not in text else f"#{token_id}"
            for token_id, text in zip(ids, texts, strict=True)
        ]
