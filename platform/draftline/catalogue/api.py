"""`GET /v1/models`: the models on offer, as a key sees them."""

from decimal import Decimal
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts.models import ApiKey
from draftline.accounts.permissions import WITH_KEY, key_of
from draftline.catalogue import access, listing
from draftline.catalogue.models import Model
from draftline.catalogue.snapshot import load_fleet
from draftline.core.errors import DraftlineError, model_not_found
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Names, Shape, Usd, validated
from draftline.protocol.types import KINDS
from draftline_billing.money import NANOS_PER_USD
from draftline_billing.prices import TOKENS_PER_PRICE


class TokenPrice(serializers.CharField):
    def to_representation(self, value: str | int) -> str:
        return f"{Decimal(value) / (NANOS_PER_USD * TOKENS_PER_PRICE):f}"


class OrNull(serializers.CharField):
    def to_representation(self, value: str) -> Any:
        return value or None


class Pricing(Shape):
    """US dollars a token. `input` and `output`, which Hugging Face reads, are for a million."""

    prompt = TokenPrice(source="input_nanos")
    completion = TokenPrice(source="output_nanos")
    input_cache_read = TokenPrice(source="cached_input_nanos")
    input = Usd(source="input_nanos")
    output = Usd(source="output_nanos")


class ComingPrices(Shape):
    starts_at = serializers.DateTimeField()
    pricing = Pricing(source="price")
    discount_percent = serializers.IntegerField()
    discounted_pricing = Pricing(source="discounted_price")


class ContractTerms(Shape):
    percent_off = serializers.IntegerField(allow_null=True, help_text="null: the contract has its own prices.")
    ends_at = serializers.DateTimeField(allow_null=True)


class ModelOut(Shape):
    id = serializers.CharField(source="name")
    object = serializers.CharField(default="model")
    created = serializers.SerializerMethodField()
    owned_by = serializers.CharField(default="draftline")
    kind = serializers.ChoiceField(KINDS, source="traits.kind", help_text="It decides the routes that take the model.")
    input_modalities = Names(source="traits.input_modalities", help_text="`text`, and `image` if the model sees.")
    dimensions = serializers.SerializerMethodField(help_text="The length of its embeddings, if that is known.")
    context_length = serializers.IntegerField()
    pricing = Pricing(source="price", help_text="What this key pays.")
    list_pricing = Pricing(source="list_price", help_text="What it would pay with no contract and no rented pool.")
    contract = ContractTerms(allow_null=True)
    rented = serializers.BooleanField(
        source="is_rented", help_text="It runs on pools that you rent, so tokens are free."
    )
    discount_percent = serializers.IntegerField(help_text="Off each price, for batches and flex requests.")
    discounted_pricing = Pricing(source="discounted_price")
    supported_parameters = serializers.ListField(child=serializers.CharField(), source="traits.supported_parameters")
    default_parameters = serializers.DictField(source="traits.defaults", help_text="In force unless a request differs.")
    quantization = OrNull(source="traits.quantization", allow_null=True)
    drafter = OrNull(source="traits.drafter", allow_null=True)
    reproducible = serializers.BooleanField(
        source="traits.is_reproducible",
        help_text="Greedy and seeded text does not depend on drafts, load or the cache.",
    )
    same_text = serializers.ChoiceField(
        ["exact", "up_to_near_tie"],
        source="traits.same_text",
        allow_null=True,
        help_text="Whether greedy and seeded text is the same with and without the drafter: always, or except where "
        "two tokens are so nearly tied that rounding decides. null promises neither.",
    )
    aliases = Names(source="alias_names", help_text="Other names that a request can give for it.")
    price_changes = ComingPrices(source="coming_prices", many=True)
    retires_at = serializers.DateTimeField(allow_null=True)
    successor = serializers.CharField(allow_null=True)
    # What Anthropic's SDKs read
    type = serializers.CharField(default="model")
    display_name = serializers.CharField(source="name")
    created_at = serializers.DateTimeField()
    max_input_tokens = serializers.IntegerField(source="context_length")

    def get_dimensions(self, model: Any) -> int | None:
        return model.traits.dimensions or None

    def get_created(self, model: Model) -> int:
        return int(model.created_at.timestamp())


class ModelList(Shape):
    object = serializers.CharField(default="list")
    data = ModelOut(many=True)  # type: ignore[assignment]
    has_more = serializers.BooleanField()
    first_id = serializers.CharField(allow_null=True)
    last_id = serializers.CharField(allow_null=True)


class ModelsQuery(Shape):
    """Anthropic's way to page. Without it, all come at once."""

    limit = serializers.IntegerField(required=False, min_value=1, max_value=1000)
    after_id = serializers.CharField(required=False, help_text="The `last_id` of the page before.")
    before_id = serializers.CharField(required=False, help_text="The `first_id` of the page after.")
    # Coding agents and SDKs add these to every call. They ask for nothing.
    beta = serializers.CharField(required=False, help_text="Ignored.")
    client_version = serializers.CharField(required=False, help_text="Ignored.")


def _page(models: list[Model], query: dict[str, Any]) -> dict[str, Any]:
    places = {model.name: place for place, model in enumerate(models)}
    for param in ("after_id", "before_id"):
        if param in query and query[param] not in places:
            raise DraftlineError(f"`{param}` names no model in this list.", param=param)
    within = models[places.get(query.get("after_id", ""), -1) + 1 : places.get(query.get("before_id", ""))]
    limit = query.get("limit", len(within))
    page = within[-limit:] if "before_id" in query else within[:limit]
    first, last = (page[0].name, page[-1].name) if page else (None, None)
    return {"data": page, "has_more": len(page) < len(within), "first_id": first, "last_id": last}


def _as_seen_by(key: ApiKey) -> list[Model]:
    listed = listing.for_caller(access.scope_of(key))
    for each in listed:
        vars(each.model)["traits"] = each.traits
    return [each.model for each in listed]


@route("GET /v1/models", WITH_KEY, query=ModelsQuery, responses=ModelList, operation_id="v1_models_list")
def list_models(request: Request) -> Response:
    """The models on offer that this key may use."""
    key = key_of(request)
    models = [model for model in _as_seen_by(key) if access.allows(key.allowed_models.values(), model.pk)]
    return Response(ModelList(_page(models, validated(ModelsQuery, request.query_params))).data)


@route("GET /v1/models/<path:name>", WITH_KEY, responses=ModelOut)
def get_model(request: Request, name: str) -> Response:
    """One model, by its name or an alias."""
    offer = load_fleet().offer(name, access.scope_of(key := key_of(request)))
    if (found := next((model for model in _as_seen_by(key) if model.name == offer.name), None)) is None:
        raise model_not_found(name)
    return Response(ModelOut(found).data)
