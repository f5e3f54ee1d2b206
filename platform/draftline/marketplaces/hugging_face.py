"""What each request cost, for Hugging Face, which bills its own users from that."""

from collections.abc import Iterable

from draftline.accounts.models import Organisation
from draftline.usage import receipts

MAX_REQUEST_IDS = 10_000  # as many as it sends at once


def costs_nanos(organisation: Organisation, any_ids: Iterable[str]) -> dict[str, int]:
    """The cost of each of these requests that is the organisation's and has been settled, by its id as it was given."""
    request_ids = {given: request_id for given in any_ids if (request_id := receipts.request_id_in(given))}
    found = organisation.receipts.filter(request_id__in=request_ids.values())
    costs = dict(found.values_list("request_id", "cost_nanos"))
    return {given: costs[request_id] for given, request_id in request_ids.items() if request_id in costs}
