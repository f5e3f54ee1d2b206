"""Kept text as lines of JSON."""

import json
from collections.abc import Iterator

from django.db.models import QuerySet

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.accounts.models import Organisation, User
from draftline.fleet.models import Pool
from draftline.tuning import consent, traffic
from draftline.tuning.models import Exchange


def whole(kept: QuerySet[Exchange]) -> Iterator[bytes]:
    """All the kept text, which `draftline drafter train` and `eval` read as a file of prompts."""
    for exchange in traffic.newest_first(kept):
        request, answer = traffic.parts_of(exchange)
        facts = {"id": exchange.request_id, "created_at": exchange.created_at.isoformat(), "model": exchange.model}
        yield _line(facts | request | {"answer": answer})


def for_speculators(kept: QuerySet[Exchange]) -> Iterator[bytes]:
    """Conversations for the `speculators` library.

    It trains on the answers as they are, so relaxed ones are left out.
    """
    for exchange in traffic.newest_first(kept):
        request, answer = traffic.parts_of(exchange)
        if "messages" in request and not request.get("relaxed"):
            # As a string, because its loader wants one shape for a column, and every schema has its own.
            tools = json.dumps(request["tools"]) if "tools" in request else ""
            if request.get("continue_final_message"):
                answer["content"] = request["messages"].pop()["content"] + answer["content"]
            yield _line({"conversations": [*request["messages"], answer], "tools": tools})


FORMS = {"whole": whole, "speculators": for_speculators}


def for_owner(organisation: Organisation, owner: User, form: str) -> Iterator[bytes]:
    consent.require_owner(organisation, owner)
    audit_log.record(owner, "traffic.exported", organisation, form=form)
    return FORMS[form](traffic.kept([consent.of(organisation)]))


def for_pool(pool: Pool, actor: Actor) -> Iterator[bytes]:
    """The text that may train a pool's drafter. Its owners cannot delete this copy, so their audit logs record it."""
    consents = list(traffic.consents_for(pool))
    for each in consents:
        audit_log.record(actor, "traffic.exported", each.organisation, form="speculators", pool=pool.name)
    return for_speculators(traffic.for_pool(pool, consents))


def _line(row: object) -> bytes:
    return json.dumps(row).encode() + b"\n"
