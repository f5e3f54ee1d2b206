import json
import uuid

from draftline_billing.payments.models import Event
from tests.platform.payments.shopping import post_event
from tests.support.stripe_stand_in.server import signature


def test_a_bad_or_stale_signature_gets_400_and_changes_nothing(shop):
    shop.buy()
    body = json.dumps(shop.stripe.events[-1]).encode()
    for header in [
        "",
        "nonsense",
        "t=1,v1=é",
        signature(body, "whsec_another"),
        signature(body + b" "),
        signature(body, age_seconds=301),
    ]:
        answer = post_event(body, header)
        assert (answer.status_code, answer.json()["error"]["code"]) == (400, "invalid_signature")
    for signed_nonsense in (b"", b"[]", b"{", b"\xff"):
        assert post_event(signed_nonsense).status_code == 400
    assert (Event.objects.count(), shop.ledger()) == (0, [])
    assert post_event(body, signature(body, "whsec_older")).status_code == 200
    assert (Event.objects.count(), shop.balance()) == (1, "$20.00")


def test_events_that_are_not_ours_get_200_and_are_ignored(shop):
    shop.buy()
    ours = shop.stripe.events[-1]
    others = [
        {"metadata": {"order": "7"}, "payment_intent": "pi_of_another_application"},
        {"metadata": None, "payment_intent": None},
        {"metadata": {"draftline_reference": str(uuid.uuid4())}},  # of another installation
        {"metadata": {"draftline_reference": "7"}},
    ]
    for event in [
        ours | {"type": "customer.created", "data": 7},
        ours | {"livemode": True},
        *(ours | {"data": {"object": other}} for other in others),
    ]:
        answer = post_event(event)
        assert (answer.status_code, answer.json()) == (200, {"data": {"ignored": True}})
    assert (Event.objects.count(), shop.ledger()) == (0, [])
