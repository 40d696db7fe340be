from preflight import Serve, check

from . import chat, messages, responses

_BY_API = {
    "chat": chat.try_client,
    "responses": responses.try_client,
    "messages": messages.try_client,
}


@check("sdk", apis=list(_BY_API))
async def sdk(serve: Serve) -> None:
    """The API's official client accepts the serve's plain, streamed, tool and parsed replies."""
    await _BY_API[serve.api](serve)
