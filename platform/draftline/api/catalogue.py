from decimal import Decimal

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.accounts import keys
from draftline.api.authentication import KeyView
from draftline.api.fields import Shape
from draftline.errors import model_not_found
from draftline.fleet import offers
from draftline.fleet.models import Model
from draftline.gateway.formats.chat import SUPPORTED_PARAMETERS
from draftline_billing.money import NANOS_PER_USD
from draftline_billing.prices import TOKENS_PER_PRICE


class TokenPrice(serializers.CharField):
    def to_representation(self, value: str | int) -> str:
        return f"{Decimal(value) / (NANOS_PER_USD * TOKENS_PER_PRICE):f}"


class Pricing(Shape):
    """US dollars a token."""

    prompt = TokenPrice(source="input_nanos")
    completion = TokenPrice(source="output_nanos")
    input_cache_read = TokenPrice(source="cached_input_nanos")


class ModelOut(Shape):
    id = serializers.CharField(source="name")
    object = serializers.CharField(default="model")
    created = serializers.SerializerMethodField()
    owned_by = serializers.CharField(default="draftline")
    context_length = serializers.IntegerField()
    pricing = Pricing(source="price")
    supported_parameters = serializers.ListField(child=serializers.CharField(), default=SUPPORTED_PARAMETERS)

    def get_created(self, model: Model) -> int:
        return int(model.created_at.timestamp())


class ModelList(Shape):
    object = serializers.CharField(default="list")
    data = ModelOut(many=True)  # type: ignore[assignment]


class ModelsView(KeyView):
    @extend_schema(responses=ModelList, operation_id="v1_models_list")
    def get(self, request: Request) -> Response:
        """The models on offer that this key may use."""
        models = [model for model in offers.on_offer() if keys.allows(self.key.allowed_models, model.name)]
        return Response({"object": "list", "data": ModelOut(models, many=True).data})


class ModelView(KeyView):
    @extend_schema(responses=ModelOut)
    def get(self, request: Request, name: str) -> Response:
        model = offers.on_offer().filter(name__iexact=name).first() if name.isprintable() else None
        if model is None:
            raise model_not_found(name)
        return Response(ModelOut(model).data)
