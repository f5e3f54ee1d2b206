"""The bodies that workers are sent. Each is built field by field, as vLLM also takes fields meant for its operator."""

from draftline.core.json_codec import encoded
from draftline.protocol.types import (
    NEUTRAL_SAMPLING,
    Content,
    Image,
    Json,
    Message,
    Request,
    Toolbox,
    as_object,
    call_json,
    text_of,
)


def prompts(request: Request, thinking_switch: str) -> list[Json]:
    """For each prompt, the fields that decide its tokens. `/tokenize` takes these."""
    if request.prompts:
        return [{"prompt": encoded(prompt)} for prompt in request.prompts]
    variables = _given({thinking_switch: request.thinking, "reasoning_effort": request.effort or None})
    fields = {
        "messages": encoded([_message(message) for message in request.messages]),
        "tools": [{"type": "function", "function": tool} for tool in request.toolbox.tools] or None,
        "chat_template_kwargs": variables or None,
        **({"continue_final_message": True, "add_generation_prompt": False} if request.continues else {}),
    }
    return [_given(fields)]


def generation(request: Request, prompts: list[Json], cache_salt: str) -> Json:
    """A generation's body, but for `model` and `max_tokens`, which depend on the worker."""
    fields = {
        **(prompts[0] if len(prompts) == 1 else {"prompt": [each["prompt"] for each in prompts]}),
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "cache_salt": cache_salt,
        **(request.sampling and _sampling(request)),
        "thinking_token_budget": request.thinking_budget,
        "n": request.n if request.n > 1 else None,
        "stop": request.stop or None,
        "logit_bias": request.logit_bias or None,
        "echo": request.echo or None,
        "response_format": request.response_format,
        "speculation": _speculation(request),
        "prediction": {"type": "content", "content": request.prediction} if request.prediction else None,
        **_tool_use(request.toolbox),
    }
    if request.prompts:
        fields["logprobs"] = request.top_logprobs
    elif request.top_logprobs is not None:
        fields.update(logprobs=True, top_logprobs=request.top_logprobs)
    return _given(fields)


def for_llama_cpp(fields: Json, *, keep_caches_apart: bool) -> Json:
    """A generation's fields as llama.cpp's server takes them. It ignores what it does not know, without a word."""
    fields = {**NEUTRAL_SAMPLING, **fields, "timings_per_token": True}  # its running counts
    if keep_caches_apart:  # it ignores `cache_salt`
        fields["cache_prompt"] = False
    fields["repeat_penalty"] = fields.pop("repetition_penalty")
    if "prompt" in fields and fields.get("logprobs") == 0:  # to it, that means none at all
        fields["logprobs"] = 1
    if isinstance(choice := fields.get("tool_choice"), dict):  # it cannot be told which tool to call
        tools = [tool for tool in fields["tools"] if tool["function"].name == choice["function"]["name"]]
        fields.update(tools=tools, tool_choice="required", parallel_tool_calls=False)
    return fields


def _sampling(request: Request) -> Json:
    """The request's sampling settings, in values that vLLM takes as they are meant."""
    sampling = dict(request.sampling)
    if request.is_greedy:  # it refuses a `top_p` of 0, and raises a tiny temperature to 0.01
        sampling["temperature"] = 0
        if sampling.get("top_p") == 0:
            del sampling["top_p"]
    # Each choice's seed is one more than the last one's. To vLLM -1 is no seed, and one past 64 bits stops its engine.
    if (seed := sampling.get("seed")) and (seed < 0 <= seed + request.n or seed + request.n > 2**63):
        sampling["seed"] = seed % (2**31 - 1)
    return sampling


def _message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": _content(message.content)}
    if message.reasoning:  # vLLM reads the first name, and other servers the second
        fields["reasoning"] = fields["reasoning_content"] = message.reasoning
    if message.calls:
        fields["tool_calls"] = [call_json(call.id, call.name, as_object(call.arguments)) for call in message.calls]
    if message.call_id:
        fields["tool_call_id"] = message.call_id
    if message.name:
        fields["name"] = message.name
    return fields


def _content(content: Content) -> str | list[Json]:
    if Image not in map(type, content):
        return text_of(content)
    # vLLM caches an image under its `uuid`. Under its own hash, one organisation could detect another's.
    return [
        {"type": "image_url", "image_url": {"url": part.url}, "uuid": part.digest}
        if isinstance(part, Image)
        else {"type": "text", "text": part.text}
        for part in content
    ]


def _speculation(request: Request) -> Json | None:
    mode = "relaxed" if request.relaxed_top_k else "off" if request.speculation_off else "exact"
    asked = _given({"mode": mode, "top_k": request.relaxed_top_k, "marks": request.marks_drafts or None})
    return None if asked == {"mode": "exact"} else asked


def _tool_use(toolbox: Toolbox) -> Json:
    if not toolbox.tools:
        return {}
    choice = {"type": "function", "function": {"name": toolbox.forced}} if toolbox.forced else toolbox.choice
    return {"tool_choice": choice, "parallel_tool_calls": toolbox.parallel}


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
