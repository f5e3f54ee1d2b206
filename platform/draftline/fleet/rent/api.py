"""The route for an organisation's rented pools."""

from typing import Any

from rest_framework import serializers
from rest_framework.request import Request

from draftline.accounts.permissions import READS_BILLING, organisation_of
from draftline.core.errors import DraftlineError
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape, Usd, validated
from draftline.fleet.rent import report
from draftline_billing.database import utc_today
from draftline_billing.ledger import statements


class RentLine(Shape):
    pool = serializers.CharField()
    gpu_hours = serializers.FloatField()
    price = Usd(source="price_nanos", help_text="For a GPU-hour.")
    amount = Usd(source="cost_nanos", help_text="Each hour is rounded down to a billionth of a dollar.")
    use = serializers.FloatField(allow_null=True, help_text="The share of its slots that ran requests, if known.")


class RentedDay(RentLine):
    day = serializers.DateField()


class RentedPool(Shape):
    name = serializers.CharField()
    price = Usd(source="rent_nanos", help_text="For a GPU-hour.")


class Rented(Shape):
    pools = RentedPool(many=True, help_text="Those that it rents now.")
    days = RentedDay(many=True, help_text="The hour under way is in `gpu_hours`, and not yet in `amount`.")


class RentQuery(Shape):
    month = serializers.CharField(required=False, help_text="A UTC month, as in 2027-01. This one by default.")


@route("GET /api/v1/rent", READS_BILLING, query=RentQuery, shows=Rented)
def get_rent(request: Request) -> dict[str, Any]:
    """The pools that the organisation rents, with each day's hours, cost and use in one month."""
    organisation, query = organisation_of(request), validated(RentQuery, request.query_params)
    if (month := statements.parse_month(query.get("month", f"{utc_today():%Y-%m}"))) is None:
        raise DraftlineError("Name a month as in 2027-01.", param="month")
    return {"pools": report.pools_of(organisation), "days": report.by_day(organisation, month)}
