import re
import uuid
from datetime import timedelta

import pytest
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone

from draftline.accounts import tokens
from draftline.accounts.models import User
from draftline.batches import batches
from draftline.gateway import app
from draftline.outbox.webhooks import deliveries, endpoints
from draftline.sso import domains
from draftline.teams import invitations
from draftline_billing.payments.models import CardSetup, Customer, Payment
from tests.support.database import recorded_sql
from tests.support.people import person
from tests.support.sso import name_server  # noqa: F401 - a fixture
from tests.web import routes

PATTERNS = {
    r"^(?:api/)?v1(?:/|$)": "v1/nothing",
    r"^(?:models|key|generation)$": "key",
    r"^(?:(?:chat/)?completions|embeddings|rerank|responses|messages(?:/count_tokens)?)/?$": "completions",
}
WRITE = re.compile(r'(INSERT INTO|UPDATE|DELETE FROM) "(?!django_session|draftline_cache)')


def all_routes(patterns=None, prefix=""):
    for each in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(each, URLResolver):
            yield from all_routes(each.url_patterns, prefix + str(each.pattern))
        else:
            yield prefix + str(each.pattern), each.callback


def methods_of(view):
    if hasattr(view, "cls"):  # DRF's
        return [name.upper() for name in ("get", "post", "put", "patch", "delete") if hasattr(view.cls, name)]
    return ["GET", "POST"]


@pytest.fixture
def address_of(owner, model, name_server):  # noqa: F811
    """A route's address. Where it names an object, that is a real one of the owner's organisation."""
    owner.give("5")
    receipt, reference = owner.spend(), uuid.uuid4()
    customer = Customer.objects.create(wallet_id=owner.organisation.wallet_id, stripe_id="cus_1", livemode=False)
    Payment.objects.create(customer=customer, reference=reference, credit_nanos=10**10, status="failed")
    CardSetup.objects.create(customer=customer, reference=reference, saved=True)
    made = invitations.create(owner.member, "new@example.com", "developer", "")
    third = person("third@example.com", joins=owner.organisation).member
    token, _ = tokens.create(owner.member, "CI", ["usage:read"])
    endpoint, _ = endpoints.create(owner.member, "https://hooks.example.com/")
    pks = {
        "domains/": domains.claim(owner.member, "example.com").pk,
        "webhooks/": endpoint.pk,
        "tokens/": token.pk,
        "keys/": owner.key.pk,
        "invitations/": made.invitation.pk,
        "team/": third.pk,
        "members/": third.pk,
    }
    values = {"any_id": receipt.request_id, "slug": owner.organisation.slug, "reference": reference, "name": "tiny"}
    values |= {"month": f"{timezone.now():%Y-%m}", "app_label": "accounts", "kind": "terms"}
    times = {"created_at": timezone.now(), "expires_at": timezone.now() + timedelta(days=1)}
    file = owner.organisation.files.create(
        public_id=f"file-{'0' * 32}", filename="a.jsonl", purpose="batch", size=0, is_published=True, **times
    )
    batch = batches.create(owner.key, file.public_id, "/v1/chat/completions")
    values |= {"file_id": file.public_id, "batch_id": batch.public_id, "delivery_id": deliveries.send_test(endpoint).pk}

    def address(route):
        pk = next((pk for part, pk in pks.items() if part in route), 1)
        path = re.sub(r"\(\?P<(\w+)>[^)]*\)|<(?:\w+:)?(\w+)>", lambda m: str(values.get(m[1] or m[2], pk)), route)
        return "/" + PATTERNS.get(route, re.sub(r"[$^?]", "", path))

    return address


def is_refusal(response):
    return response.status_code in (401, 403) or "/login/?next=" in response.get("location", "")


def test_no_route_is_unknown():
    assert {route for route, _ in all_routes() if not route.startswith(routes.STAFF_PREFIXES)} == {
        route for route in routes.ROUTES if not route.startswith(routes.STAFF_PREFIXES)
    }
    assert app.PATHS == routes.GATEWAY | routes.GATEWAY_WITHOUT_A_KEY


@pytest.mark.parametrize("actor", sorted(routes.ANYONE))
def test_each_route_lets_in_only_those_who_may_use_it(actor, owner, developer, bookkeeper, stranger, address_of, mail):
    people = {"owner": owner, "developer": developer, "billing": bookkeeper, "stranger": stranger}
    client = people[actor].browser if actor in people else owner.program if actor == "key" else Client()
    cookies, wrong = {name: each.value for name, each in client.cookies.items()}, []
    for route, view in all_routes():
        address = address_of(route)
        assert resolve(address).func is view or route.startswith("admin/"), route
        reading, changing = routes.ROUTES.get(route, (routes.STAFF, routes.STAFF))
        for method in methods_of(view):
            allowed = reading if method == "GET" else changing
            client.cookies.load(cookies)
            with transaction.atomic(), recorded_sql() as statements:
                response = client.generic(method, address, "{}", "application/json" if "v1/" in route else "text/plain")
                has_written = any(map(WRITE.match, statements))
                transaction.set_rollback(True)
            status = response.status_code
            if actor in allowed:
                # No stored response has this id, so a key that is let in gets 404 there.
                is_kept_out = is_refusal(response) or (status == 404 and "<" in route and "response_id" not in route)
                is_right = status != 500 and (allowed == routes.ANYONE or not is_kept_out)
            else:
                is_kept_out = (
                    is_refusal(response)
                    or status == 405
                    or (status == 404 and (actor == "stranger" or "tokens/" in route))
                )
                is_unsigned = (route, status) == ("api/v1/stripe/webhook", 400)
                is_right = (is_kept_out or is_unsigned) and not has_written
            if not is_right:
                wrong.append(f"{method} {address}: {status}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("scope", tokens.Scope)
def test_a_token_reaches_only_its_scopes_routes_even_if_staff_made_it(scope, owner, address_of):
    User.objects.filter(pk=owner.user.pk).update(is_staff=True, is_superuser=True)
    client, reached = (
        Client(headers={"authorization": f"Bearer {tokens.create(owner.member, 'CI', [scope])[1]}"}),
        set(),
    )
    for route, view in all_routes():
        if routes.ROUTES.get(route, [None])[0] != routes.ANYONE and not route.startswith(("admin/", "accounts/")):
            for method in methods_of(view):
                with transaction.atomic():
                    response = client.generic(method, address_of(route), "{}", "application/json")
                    transaction.set_rollback(True)
                if not is_refusal(response) and response.status_code != 405 and "stripe/" not in route:
                    reached.add(f"{method} {route}")
    assert reached == routes.BY_SCOPE[scope]


def test_every_change_needs_the_csrf_token(staff, address_of):
    client, unguarded = Client(enforce_csrf_checks=True), set()
    client.force_login(staff.user)
    for route, view in all_routes():
        for method in set(methods_of(view)) - {"GET"}:
            response = client.generic(method, address_of(route), "{}", "application/json")
            if not (response.status_code == 403 and re.search("CSRF|That form has expired", response.text)):
                unguarded.add(route)
    without_cookies = {"api/v1/stripe/webhook", "api/v1/fleet/join", "api/v1/fleet/heartbeat", "v1/credits/redeem"}
    without_cookies |= {"v1/responses/<str:response_id>", "v1/files", "v1/files/<str:file_id>"}
    without_cookies |= {"v1/batches", "v1/batches/<str:batch_id>/cancel", "v1/marketplaces/huggingface/costs"}
    with_its_own_token = {"accounts/google/login/token/"}
    assert unguarded == without_cookies | with_its_own_token | set(PATTERNS)
