"""A model as OpenRouter's provider schema describes it: typed inputs and outputs, each with its limits and prices."""

from datetime import UTC
from decimal import Decimal

from draftline.accounts import tiers
from draftline.accounts.models import ApiKey
from draftline.catalogue import access, listing
from draftline.catalogue.listing import ListedModel
from draftline.fleet.model_traits import ModelTraits
from draftline.gateway.generation.images import MAX_IMAGES
from draftline.gateway.images import decoder
from draftline.protocol.formats.fields import MAX_CHOICES, MAX_STOPS, MAX_TOP_LOGPROBS
from draftline.protocol.formats.retrieval import MAX_TEXTS
from draftline.protocol.types import EMBEDDING, GENERATION, SAMPLING_RANGES, Json
from draftline_billing.money import NANOS_PER_USD
from draftline_billing.prices import TOKENS_PER_PRICE

SCHEMA_VERSION = "2.4"

_QUANTIZATIONS = {
    **{name: name for name in ("int4", "int8", "fp4", "mxfp4", "nvfp4", "fp6", "fp8", "mxfp8", "fp16", "bf16", "fp32")},
    **{"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"},
}
_SUPPORTED = {"type": "boolean"}  # the schema's word for a parameter that is taken, whatever its type


def models_for(key: ApiKey) -> list[Json]:
    """The models that a key may use, at its organisation's prices."""
    listed, capacity = listing.for_caller(access.scope_of(key)), _capacity(key)
    return [_document(each, capacity) for each in listed if access.allows(key.allowed_models.values(), each.model.pk)]


def _document(listed: ListedModel, capacity: list[Json]) -> Json:
    model, traits = listed.model, listed.traits
    document = {
        "schema_version": SCHEMA_VERSION,
        "id": model.name,
        "name": model.name,
        # The catalogue has no field for this. An alias can give it, and is also how Hugging Face names the model.
        "hugging_face_id": next((name for name in (*model.alias_names, model.name) if name.count("/") == 1), ""),
        "created": int(model.created_at.timestamp()),
        "quantization": _QUANTIZATIONS.get(traits.quantization.lower()),
        "input_modalities": _inputs(listed),
        "output_modalities": [_output(listed)],
        "capacity": capacity,
        "is_ready": bool(listed.pools),
    }
    if model.retires_at:  # it takes only whole hours
        document["deprecation_date"] = f"{model.retires_at.astimezone(UTC):%Y-%m-%dT%H}:00:00Z"
    return document


def _inputs(listed: ListedModel) -> list[Json]:
    price = listed.model.price
    pricing = [_price("prompt", price.input_nanos)]
    if listed.traits.kind == GENERATION:
        pricing.append(_price("cached_prompt", price.cached_input_nanos) | {"implicit": True})
    of_text = {"max_context_length": {"value": listed.model.context_length, "unit": "token"}}
    of_images = {
        "sources": _one_of("url", "base64"),
        "formats": _one_of("image/png", "image/jpeg", "image/webp", "image/gif"),
        "references": _whole(0, MAX_IMAGES),
        "max_content_size_bytes": {"value": decoder.MAX_BYTES, "unit": "byte"},
    }
    return [
        {"type": name, "supported_inputs": of_text if name == "text" else of_images, "pricing": pricing}
        for name in listed.traits.input_modalities  # an image is charged as the tokens that it becomes
    ]


def _output(listed: ListedModel) -> Json:
    model, traits = listed.model, listed.traits
    if traits.kind == GENERATION:
        most_tokens = model.context_length - 1  # a prompt has at least one
        return {
            "type": "text",
            "max_length": {"value": most_tokens, "unit": "token"},
            "streaming": True,
            "supported_parameters": _parameters(traits, most_tokens),
            "pricing": [_price("completion", model.price.output_nanos)],
        }
    if traits.kind == EMBEDDING:
        parameters = {"encoding_format": _one_of("float", "base64")}
        if "dimensions" in traits.honoured:
            parameters["dimensions"] = _whole(1, traits.dimensions) if traits.dimensions else {"type": "integer"}
        return {"type": "embeddings", "supported_parameters": parameters}
    return {"type": "rerank", "supported_parameters": {"top_n": _whole(1, MAX_TEXTS), "return_documents": _SUPPORTED}}


def _parameters(traits: ModelTraits, most_tokens: int) -> Json:
    """Those of the model's parameters that OpenRouter's own API has."""
    described: Json = {
        **{name: {"type": "range", "min": least, "max": most} for name, (least, most) in SAMPLING_RANGES.items()},
        "top_k": _whole(*SAMPLING_RANGES["top_k"]),
        "max_tokens": _whole(1, most_tokens) | {"unit": "token"},
        "n": _whole(1, MAX_CHOICES),
        "seed": {"type": "integer"},
        "stop": {"type": "array", "max_items": MAX_STOPS},
        "top_logprobs": _whole(0, MAX_TOP_LOGPROBS),
        **dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls", "response_format"), _SUPPORTED),
        **dict.fromkeys(("logprobs", "logit_bias", "prediction"), _SUPPORTED),
    }
    parameters = {name: described[name] for name in traits.supported_parameters if name in described}
    for name in traits.defaults.keys() & parameters.keys():
        parameters[name] = parameters[name] | {"default": traits.defaults[name]}
    if "response_format" in parameters:
        parameters["structured_outputs"] = _SUPPORTED
    if traits.thinking_switch or traits.reasoning_efforts:
        parameters["reasoning"] = _SUPPORTED
    if traits.reasoning_efforts:
        parameters["reasoning_effort"] = _one_of(*traits.reasoning_efforts)
    return parameters


def _capacity(key: ApiKey) -> list[Json]:
    """The key's limits on requests. The one on tokens is of input and output together, which the schema cannot say."""
    of_organisation = tiers.summary_for(key.organisation).rates
    entries = {
        "requests_per_minute": {"type": "request", "unit": "request", "per": "minute"},
        "concurrent_requests": {"type": "concurrency", "unit": "request"},
    }
    return [
        entry | {"value": limit}
        for name, entry in entries.items()
        if (limit := min(filter(None, (getattr(of_organisation, name), getattr(key, name))), default=0))
    ]


def _price(kind: str, nanos: int) -> Json:
    return {"type": kind, "unit": "token", "cost_usd": f"{Decimal(nanos) / (NANOS_PER_USD * TOKENS_PER_PRICE):f}"}


def _whole(least: float, most: float) -> Json:
    return {"type": "integer", "min": least, "max": most}


def _one_of(*values: str) -> Json:
    return {"type": "enum", "values": list(values)}
