"""A small agent on each library: library.py NAME URL MODEL PROMPT...

It runs in the libraries' own environment, and prints the last answer.
"""

import asyncio
import base64
import sys
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field

KEY = "sk-only-for-this-test"
INSTRUCTIONS = "You work on the files of one folder. Use the tools, and answer in few words."


class Lines(BaseModel):
    first: int = Field(1, ge=1)
    count: int | None = Field(None, gt=0, le=2000)


def read_file(path: str) -> str:
    """Return the text of a file."""
    return Path(path).read_text()


def search_files(
    words: Annotated[list[str], Field(min_length=1, max_length=8)],
    order: Literal["name", "age"] = "name",
    lines: Lines | None = None,
) -> str:
    """List the files that hold all of the words."""
    return "No file matches."


def data_url(path):
    return f"data:image/png;base64,{base64.b64encode(Path(path).read_bytes()).decode()}"


async def openai_agents(url, model, prompts):
    import agents
    from openai import AsyncOpenAI

    def view_image(path: str):
        """Return an image."""
        return agents.ToolOutputImage(image_url=data_url(path))

    agents.set_tracing_disabled(True)
    agents.set_default_openai_client(AsyncOpenAI(base_url=url, api_key=KEY))
    tools = [*map(agents.function_tool, (read_file, search_files, view_image))]
    agent, history = agents.Agent("reader", instructions=INSTRUCTIONS, model=model, tools=tools), []
    for prompt in prompts:
        result = await agents.Runner.run(agent, [*history, {"role": "user", "content": prompt}])
        history = result.to_input_list()
    return result.final_output


async def langchain(url, model, prompts):
    from langchain.agents import create_agent
    from langchain_core.tools import ToolException, tool
    from langchain_openai import ChatOpenAI

    def view_image(path: str):
        """Return an image."""
        return [{"type": "image_url", "image_url": {"url": data_url(path)}}]

    @tool("read_file", description=read_file.__doc__)
    def read(path: str):
        if not Path(path).is_file():
            raise ToolException("There is no such file.")
        return read_file(path)

    read.handle_tool_error = True
    chat, history = ChatOpenAI(base_url=url, api_key=KEY, model=model), []
    agent = create_agent(chat, [read, search_files, view_image], system_prompt=INSTRUCTIONS)
    for prompt in prompts:
        history = (await agent.ainvoke({"messages": [*history, ("user", prompt)]}))["messages"]
    return history[-1].content


async def pydantic_ai(url, model, prompts):
    from pydantic_ai import Agent, BinaryContent, ModelRetry, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def view_image(path: str):
        """Return an image."""
        return BinaryContent(Path(path).read_bytes(), media_type="image/png")

    def read(path: str):
        if not Path(path).is_file():
            raise ModelRetry("There is no such file.")
        return read_file(path)

    tools = [Tool(read, name="read_file", description=read_file.__doc__), search_files, view_image]
    chat = OpenAIChatModel(model, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent, history = Agent(chat, instructions=INSTRUCTIONS, tools=tools), []
    for prompt in prompts:
        result = await agent.run(prompt, message_history=history)
        history = result.all_messages()
    return result.output


if __name__ == "__main__":
    name, url, model, *prompts = sys.argv[1:]
    agent = {"openai-agents": openai_agents, "langchain": langchain, "pydantic-ai": pydantic_ai}
    print(asyncio.run(agent[name](url, model, prompts)))
