"""Start vLLM's API server with `Core` in place of its engine."""

import sys

from vllm.entrypoints.launchers.api_server import entry
from vllm.renderers import online_renderer
from vllm.renderers.base import BaseRenderer
from vllm.v1.engine.core_client import EngineCoreClient

from . import harmony
from .core import Core
from .script import Script


def serve(family, step, flags):
    def make_core(vllm_config, renderer, **_):
        script = Script(family, renderer.tokenizer)
        _show_chats_to(script, renderer)
        return Core(vllm_config, script, step)

    EngineCoreClient.make_async_mp_client = make_core
    sys.argv[1:] = ["--enforce-eager", "--enable-prompt-tokens-details", *family.flags, *flags]
    entry.main()


def _show_chats_to(script, renderer):
    render_harmony = online_renderer.render_for_completion

    async def render_chats(chats, params, *more, **named):
        rendered = await BaseRenderer.render_chat_async(renderer, chats, params, *more, **named)
        for chat, prompt in zip(*rendered, strict=True):
            tools = params.chat_template_kwargs.get("tools")
            script.remember(prompt["prompt_token_ids"], chat, tools)
        return rendered

    def render_for_completion(messages):
        script.remember(ids := render_harmony(messages), *harmony.read_chat(messages))
        return ids

    renderer.render_chat_async = render_chats
    online_renderer.render_for_completion = render_for_completion
