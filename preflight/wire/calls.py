"""Put tool calls together as clients do, and note where a client would trip."""

from .reply import Problem, ToolCall
from .untrusted import Json, as_count, as_dict, as_text, dumps


class CallAssembly:
    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.defects: dict[str, Problem] = {}
        self._by_index: dict[int, ToolCall] = {}

    def add_whole(self, entry: Json) -> None:
        self._extend(self._begin(), entry)

    def add_delta(self, entry: Json) -> None:
        index = as_count(entry.get("index"))
        if index is None:
            self._defect("tool-call-incomplete", "a streamed tool call has no index")
        call = self._by_index.get(index or 0)
        if call and self._starts_another(call, entry):
            if index is not None:
                self._defect("tool-calls-merged", f"two streamed calls share the index {index}")
            call = None
        if call is None:
            call = self._by_index[index or 0] = self._begin()
        self._extend(call, entry)

    @staticmethod
    def _starts_another(call: ToolCall, entry: Json) -> bool:
        # Later deltas may repeat the id, or send an empty one. A new id with a name is a new call.
        named = as_text(as_dict(entry.get("function")).get("name"))
        return bool(named and call.id and _id_of(entry) not in ("", call.id))

    def _begin(self) -> ToolCall:
        self.calls.append(ToolCall())
        return self.calls[-1]

    def _extend(self, call: ToolCall, entry: Json) -> None:
        function = as_dict(entry.get("function"))
        call.id = call.id or _id_of(entry)
        call.type = call.type or as_text(entry.get("type")) or ""
        if (name := as_text(function.get("name"))) and name != call.name:
            call.name += name
        arguments = function.get("arguments")
        if arguments is not None and not isinstance(arguments, str):
            self._defect("tool-arguments-not-string", "function.arguments is not a JSON string")
            arguments = dumps(arguments)
        call.raw_arguments += arguments or ""

    def _defect(self, code: str, message: str) -> None:
        self.defects.setdefault(code, Problem(code, message))


def _id_of(entry: Json) -> str:
    return as_text(entry.get("id")) or ""
