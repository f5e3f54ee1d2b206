"""The formats' part of our OpenAPI description. Django does not serve their routes, so it cannot describe them."""

from typing import Any

import msgspec

from draftline.protocol.formats import fields, routes
from draftline.protocol.types import Json

_REFERENCE = "#/components/schemas/"
_LEFT_OUT = ("title", "default", "propertyNames")  # a private name, a null, and what OpenAPI 3.0 cannot say

_CEILING = "The most tokens to generate. It is only a ceiling: one above the context or your credit is no error."
_STOP = "Up to 16 strings. The text ends before the first of them. Reasoning and tool calls are not searched."
_USER = "Your own name for whoever the request is for. It goes on the receipt, and reports can group by it."

# The most used first. A route lists those that it takes.
_FIELDS = {
    "model": "A model's name or alias, from `GET /v1/models`.",
    "messages": "The conversation so far. Content is a string, or a list of texts and, for a model that sees, images.",
    "input": "A string, or a list of items: messages, reasoning, calls, their outputs, and references to stored items.",
    "previous_response_id": "A stored response to go on from. Its input and its output come before `input`.",
    "store": "`false` keeps nothing. Otherwise the turn is stored, encrypted, if your organisation has that on.",
    "query": "What the documents should answer.",
    "documents": "Up to 2,048 texts, each a string or an object with `text`.",
    "top_n": "How many of the best to return. All are read, and charged.",
    "return_documents": "`false` leaves each document's text out of the results.",
    "encoding_format": "`float`, or `base64` for little-endian 32-bit floats, which is a quarter of the size.",
    "dimensions": "Shortens the vectors, for a model that lists `dimensions`.",
    "prompt": "A string, a list of token ids, or a list of either.",
    "system": "Instructions that come before the conversation.",
    "instructions": "Instructions that come before the conversation.",
    "stream": "Sends the answer as server-sent events while it is written.",
    "max_tokens": _CEILING,
    "max_completion_tokens": "The same as `max_tokens`. Given both, the lower holds.",
    "max_output_tokens": _CEILING,
    "temperature": "0 always takes the likeliest token, and higher values vary more. By default, the model's own.",
    "tools": "Up to 512 functions that the model may call.",
    "tool_choice": "Whether the model may, must or must not call a tool, or which one it must call.",
    "response_format": "Holds the text to JSON, or to a JSON schema.",
    "text": "`format` holds the text to JSON, or to a JSON schema.",
    "output_config": "`format` holds the text to a JSON schema, and `effort` says how hard to think.",
    "stop": _STOP,
    "stop_sequences": _STOP,
    "top_p": "Draws only from the likeliest tokens that together have this probability.",
    "seed": "Makes sampled text repeatable, as far as the model's `same_text` promises.",
    "service_tier": "`flex` asks for a spare slot at a discount, and gets 429 if there is none.",
    "stream_options": "With `include_usage`, usage comes in a last chunk of its own.",
    "reasoning_effort": "How hard to think, for a model that can. `none` switches thinking off.",
    "reasoning": "`effort`, `enabled`, a budget in `max_tokens`, and `exclude` to leave the reasoning out.",
    "thinking": "Switches thinking on or off. `budget_tokens` bounds it.",
    "thinking_token_budget": "The most tokens of reasoning. -1 is no limit.",
    "enable_thinking": "Switches thinking on or off, for a model that has a switch.",
    "include_reasoning": "`false` leaves the reasoning out of the answer. It is still generated and charged.",
    "speculation": "`off` runs without drafts. `relaxed`, with `top_k`, keeps more drafts and changes the text.",
    "prediction": "Up to 500,000 characters that the answer may repeat. It is free, and changes only the speed.",
    "parallel_tool_calls": "`false` allows at most one call in an answer.",
    "n": "How many answers to generate, up to 128. The prompt is charged once.",
    "top_k": "Draws only from this many of the likeliest tokens. 0 or -1 is no limit.",
    "min_p": "Leaves out tokens whose probability is under this share of the likeliest one's.",
    "frequency_penalty": "Lowers a token's chance for each time that the answer has used it.",
    "presence_penalty": "Lowers a token's chance once the answer has used it.",
    "repetition_penalty": "Above 1, lowers the chance of tokens that the prompt or the answer has used.",
    "logit_bias": "For up to 1,024 token ids, a number from -100 to 100 to add to the token's logit.",
    "logprobs": "Gives each token's log probability. A number also gives that many alternatives.",
    "top_logprobs": "How many alternatives to give for each token, up to 20.",
    "include": "`reasoning.encrypted_content` and `message.output_text.logprobs` add those to the answer.",
    "echo": "Begins the text with the prompt.",
    "continue_final_message": "Carries on from the last message, which is the assistant's.",
    "add_generation_prompt": "It can be `false` only with `continue_final_message`.",
    "user": _USER,
    "safety_identifier": "The same as `user`.",
    "metadata": "Responses repeats it in the answer. In Messages, `user_id` goes on the receipt.",
    "prompt_cache_key": "Names a conversation, so that its turns go to the worker that has it cached.",
    "chat_template_kwargs": "vLLM's place for `enable_thinking`, `thinking` and `reasoning_effort`.",
    "output_format": "The same as `output_config.format`.",
    "best_of": "It can only be 1, or the same as `n`.",
}


def _field(kind: str, description: str, **more: Any) -> Json:
    return {"type": kind, "description": description, **more}


def _object(description: str = "", /, **properties: Json) -> Json:
    return _field("object", description, properties=properties)


def _list(description: str, **properties: Json) -> Json:
    return _field("array", description, items=_object(**properties))


_COST = _field("number", "What the balance fell by, in US dollars.")
_NAMES = {
    "id": _field("string", "Finds the receipt at `GET /v1/generation`."),
    "model": _field("string", "As the request named it."),
}


def _answer(input_name: str, input_means: str, output_name: str, **own: Json) -> Json:
    counts = {input_name: _field("integer", input_means), output_name: _field("integer", "With any reasoning.")}
    usage = _object(
        "What was charged for, and how fast it ran.",
        **counts,
        cost=_COST,
        timing=_field("object", "`first_token_ms` and `tokens_per_second`."),
        speculation=_field("object", "How many drafts were kept, in all and for each proposer, if the worker says."),
        stopped_by=_field("string", "`credit` or `thinking_budget`, if either ended the answer early."),
    )
    return _object(**_NAMES, **own, usage=usage)


_ALL_INPUT = "With those that were cached."
_CHOICE = {
    "finish_reason": _field("string", "`stop`, `length`, `tool_calls` or `content_filter`."),
    "logprobs": _field("object", "If they were asked for.", nullable=True),
}
_MESSAGE = _field("object", "`content`, and any `reasoning` and `tool_calls`. In a stream it comes in `delta`.")

_CHAT = _list("One for each of `n`.", message=_MESSAGE, **_CHOICE)
_PLAIN = _list("`n` for each prompt, in order.", text=_field("string", "What follows the prompt."), **_CHOICE)
_RESPONSE = {
    "status": _field("string", "`completed`, or `incomplete` if a limit ended it."),
    "output": _list(
        "Items to add to the next request's `input`.",
        type=_field("string", "`reasoning`, `message`, `function_call` or `custom_tool_call`."),
    ),
}
_BLOCKS = {
    "content": _list("The answer's blocks.", type=_field("string", "`thinking`, `text` or `tool_use`.")),
    "stop_reason": _field("string", "`end_turn`, `max_tokens`, `stop_sequence`, `tool_use` or `refusal`."),
}
_UNCACHED_INPUT = "Without those that were cached, which are in `cache_read_input_tokens`."

_INPUT_USAGE = _object(
    "What was charged for.",
    prompt_tokens=_field("integer", "Of all the texts."),
    total_tokens=_field("integer", "The same."),
    cost=_COST,
)
_INDEX = _field("integer", "The text's place in the request.")
_VECTORS = _list("In order.", index=_INDEX, embedding={"description": "A list of numbers, or a string of base64."})
_RESULTS = _list(
    "The best first.",
    index=_INDEX,
    relevance_score=_field("number", "Higher is better."),
    document=_field("object", "Its `text`."),
)
# Where a field means something else than on the other routes.
_OWN_FIELDS = {"/v1/embeddings": {"input": "A string, or a list of up to 2,048. Token ids are refused."}}

# For each route: what it is, and its answer.
_ROUTES = {
    "/v1/chat/completions": (
        "OpenAI's chat completions.",
        _answer("prompt_tokens", _ALL_INPUT, "completion_tokens", choices=_CHAT),
    ),
    "/v1/completions": (
        "OpenAI's plain completions.",
        _answer("prompt_tokens", _ALL_INPUT, "completion_tokens", choices=_PLAIN),
    ),
    "/v1/responses": (
        "OpenAI's Responses.",
        _answer("input_tokens", _ALL_INPUT, "output_tokens", **_RESPONSE),
    ),
    "/v1/messages": (
        "Anthropic's Messages. `max_tokens` is required.",
        _answer("input_tokens", _UNCACHED_INPUT, "output_tokens", **_BLOCKS),
    ),
    "/v1/embeddings": ("OpenAI's embeddings.", _object(**_NAMES, data=_VECTORS, usage=_INPUT_USAGE)),
    "/v1/rerank": (
        "Orders documents by how well each answers a query, in Cohere's and Jina's form.",
        _object(**_NAMES, results=_RESULTS, usage=_INPUT_USAGE),
    ),
    "/v1/messages/count_tokens": (
        "The `input_tokens` of a Messages request. It is free.",
        _object(
            input_tokens=_field("integer", "The prompt's length."),
            estimated=_field("boolean", "Only there if no worker could count."),
        ),
    ),
}


def add_to(description: Json) -> None:
    """Add each format's route and its body's schemas."""
    formats: list[routes.Format[Any, Any]] = [
        *routes.GENERATING,
        routes.COUNT_TOKENS,
        routes.EMBEDDINGS,
        routes.RERANKING,
    ]
    for wire in formats:
        prefix = wire.body.__name__.removesuffix("Body")  # formats have parts of the same name, such as `_Tool`
        _, shapes = msgspec.json.schema_components([wire.body], ref_template="{name}")
        body = shapes["Body"] = shapes.pop(wire.body.__name__)
        properties = body["properties"]
        taken = sorted(properties.keys() - set(fields.refused_by(wire.body)), key=list(_FIELDS).index)
        meanings = _FIELDS | _OWN_FIELDS.get(wire.path, {})
        body["properties"] = {name: {**properties[name], "description": meanings[name]} for name in taken}
        for name, shape in shapes.items():
            description["components"]["schemas"][_name(prefix, name)] = _in_openapi(shape, prefix)
        description["paths"][wire.path] = {"post": _operation(wire.path, prefix, *_ROUTES[wire.path])}


def _operation(path: str, prefix: str, description: str, answer: Json) -> Json:
    whole, error = ({"application/json": {"schema": shape}} for shape in (answer, {"type": "object"}))
    can_stream = any(wire.path == path for wire in routes.GENERATING)
    streamed = {"text/event-stream": {"schema": {"type": "string"}}} if can_stream else {}
    body = {"application/json": {"schema": {"$ref": f"{_REFERENCE}{prefix}Body"}}}
    return {
        "operationId": path.strip("/").replace("/", "_") + "_create",
        "description": description,
        "tags": ["v1"],
        "security": [{"apiKey": []}],
        "requestBody": {"required": True, "content": body},
        "responses": {
            "200": {"description": "The answer, as the format's maker describes it.", "content": whole | streamed},
            "default": {"description": "An error, in the format's own envelope.", "content": error},
        },
    }


def _name(prefix: str, name: str) -> str:
    return prefix + name.lstrip("_")


def _in_openapi(shape: Json, prefix: str) -> Json:
    """Rewrites msgspec's JSON Schema 2020-12 as OpenAPI 3.0."""
    written: Json = {}
    for key, value in shape.items():
        if key == "$ref":
            written[key] = _REFERENCE + _name(prefix, value)
        elif key == "properties":
            written[key] = {name: _in_openapi(each, prefix) for name, each in value.items()}
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            written[key] = _in_openapi(value, prefix)
        elif key == "anyOf":
            written[key] = [_in_openapi(each, prefix) for each in value if each != {"type": "null"}]
            written["nullable"] = len(written[key]) < len(value)
        elif key not in _LEFT_OUT and value != []:
            written[key] = value
    return {"items": {}, **written} if written.get("type") == "array" else written
