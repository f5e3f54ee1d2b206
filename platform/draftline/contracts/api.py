"""The routes for an organisation's contract: its own view, and staff's."""

from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts import organisations
from draftline.accounts.permissions import READS_BILLING, organisation_of
from draftline.contracts import prices, terms
from draftline.contracts.terms import END_CONTRACT, SET_CONTRACT, Terms
from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, perform

_THEIRS = "/api/v1/organisations/<str:reference>/contract"


class ContractPrice(Shape):
    """It has a discount, or else prices for a million tokens."""

    id = serializers.IntegerField()
    model = serializers.CharField(allow_null=True, help_text="null: every model.")
    percent_off = serializers.IntegerField(allow_null=True)
    input_price = Usd(source="own_price.input_nanos", allow_null=True)
    cached_input_price = Usd(source="own_price.cached_input_nanos", allow_null=True)
    output_price = Usd(source="own_price.output_nanos", allow_null=True)
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField(allow_null=True)


class ContractOut(Shape):
    credit_line = Usd(source="wallet.credit_line_nanos")
    balance = Usd(source="wallet.balance_nanos")
    stopped = serializers.BooleanField(source="wallet.is_stopped", help_text="For an overdue invoice.")
    invoice_due_days = serializers.IntegerField()
    prices = ContractPrice(many=True, help_text="Those in force, and those to come.")


@route("GET /api/v1/contract", READS_BILLING, shows=ContractOut)
def get_own_contract(request: Request) -> Terms:
    """The organisation's credit line and its own prices."""
    return terms.of(organisation_of(request))


@route(f"GET {_THEIRS}", Staff("fleet.view_contract"), shows=ContractOut)
def get_contract(request: Request, reference: str) -> Terms:
    """Staff: an organisation's credit line and its own prices."""
    return terms.of(organisations.find(reference))


@route(f"PATCH {_THEIRS}", SET_CONTRACT, shows=ContractOut)
def set_contract(request: Request, reference: str) -> Terms:
    """Staff: give an organisation a discount or its own prices, or set its credit line."""
    perform(SET_CONTRACT, request, organisation := organisations.find(reference))
    return terms.of(organisation)


@route("POST /api/v1/contracts/<int:pk>/end", END_CONTRACT, shows=ContractOut)
def end_contract(request: Request, pk: int) -> Terms:
    """Staff: end a discount or a model's own prices now, or move their end."""
    perform(END_CONTRACT, request, contract := prices.find(pk))
    return terms.of(contract.organisation)
