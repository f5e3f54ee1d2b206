"""Schemathesis makes requests from our own schema, and none may cause a 500."""

import hypothesis
import pytest
import requests
import schemathesis
from django.conf import settings

from draftline.gateway.app import PATHS

pytestmark = pytest.mark.postgres

TOKEN = "t" * 32


def fuzz(operation, examples, worker, **options):
    """Returns each request that the server failed on."""
    failures = []

    @hypothesis.settings(max_examples=examples, phases=["generate"], suppress_health_check=list(hypothesis.HealthCheck))
    @hypothesis.given(operation.as_strategy())
    def send(case):
        if operation.path in PATHS:
            case.body["model"] = "tiny"  # or none would get past the catalogue
        if isinstance(case.body, dict) and "url" in case.body:
            case.body.update(url=worker.url, pool="main")  # the server must never contact a generated address
        response = case.call(allow_redirects=False, **options)
        if response.status_code == 500:
            failures.append((operation.label, case.path_parameters, case.query, case.body))

    send()
    return failures


@pytest.mark.parametrize(
    ("prefix", "examples"),
    [("/v1/", 10), ("/api/v1/", 3), pytest.param("/api/v1/", 10, marks=pytest.mark.repeat)],
    ids=["as a key holder", "as staff", "as staff, at length"],
)
def test_no_generated_request_causes_a_500(api, staff, worker, prefix, examples, monkeypatch):
    asked = []

    async def fetch(session, url, *_):
        asked.append(url)
        return b'{"data": [{"id": "scripted"}]}'

    monkeypatch.setattr("draftline.fleet.probe.fetch", fetch)
    assert not settings.STRIPE_SECRET_KEY  # so the payment routes contact nobody
    described = requests.get(f"{api.url}/api/v1/schema/").json()
    # The routes by which workers join take a pool's token, and no staff member's session.
    described["paths"] = {
        path: item for path, item in described["paths"].items() if path.startswith(prefix) and "/fleet/" not in path
    }
    schema = schemathesis.openapi.from_dict(described)
    cookies = {name: cookie.value for name, cookie in staff.browser.cookies.items()} | {
        settings.CSRF_COOKIE_NAME: TOKEN
    }
    headers = api.headers if prefix == "/v1/" else {"x-csrftoken": TOKEN}
    with requests.Session() as session:
        # Set last of all, since Schemathesis makes up credentials of its own.
        def sign(request):
            request.headers.update(headers, cookie="; ".join(map("=".join, cookies.items())))
            return request

        send = session.send
        session.send = lambda request, **options: send(sign(request), **options)
        statuses = set()
        session.hooks["response"].append(lambda response, **_: statuses.add(response.status_code))
        # A worker is added first, since a later request may rename or remove its pool.
        operations = [each.ok() for each in schema.get_all_operations()]
        failures = [
            failure
            for operation in sorted(operations, key=lambda each: each.path != "/api/v1/workers")
            for failure in fuzz(operation, examples, worker, base_url=api.url, session=session)
        ]
    assert failures == []
    assert 200 in statuses
    assert set(asked) == (set() if prefix == "/v1/" else {f"{worker.url}/v1/models"})
    assert not {401, 403} & statuses
