"""Runs in vLLM's environment: renders the chats on standard input with each renderer, before and after the plug-in."""

import asyncio
import json
import sys
from types import SimpleNamespace

from draftline_vllm.rendering import escape_control_tokens
from vllm.config import ModelConfig, ParallelConfig
from vllm.renderers.params import ChatParams
from vllm.renderers.registry import renderer_from_config


async def rendered(renderer, chat):
    params = ChatParams(chat.get("template"), "openai", {"tools": chat.get("tools"), "tokenize": False})
    [conversation], [prompt] = await renderer.render_chat_async([json.loads(json.dumps(chat["messages"]))], params)
    return {"tokens": prompt["prompt_token_ids"], "conversation": conversation}


async def main(folder, *modes):
    chats, found = json.load(sys.stdin), {}
    for mode in modes:
        config = SimpleNamespace(
            model_config=ModelConfig(folder, tokenizer_mode=mode), parallel_config=ParallelConfig()
        )
        renderer = renderer_from_config(config)
        before = [await rendered(renderer, chat) for chat in chats]
        assert escape_control_tokens(renderer, None)
        found[mode] = before, [await rendered(renderer, chat) for chat in chats]
    print(json.dumps(found))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
