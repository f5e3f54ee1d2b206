"""The playground page and its token. The browser calls the gateway itself, so no answer passes through here."""

from typing import Annotated, Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.catalogue.listing import ListedModel
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.keys import api_keys
from draftline_web.common.routes import ACT, READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages import snippets
from draftline_web.pages.public import offered_to


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str


class _Call(msgspec.Struct, omit_defaults=True):
    model: str
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: int | None = None
    temperature: int | float | None = None
    top_p: int | float | None = None
    seed: int | None = None
    speculation: dict[Literal["mode"], Literal["exact", "off"]] | None = None


@member_page("playground/", "playground", Ability.USE, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    models = {each.model.name: _about(each) for each in offered_to(request)}
    context = {"models": models, "chosen": request.GET.get("model"), "is_race": request.GET.get("view") == "race"}
    return render(request, "draftline/playground/page.html", context | {"key_variable": snippets.KEY_VARIABLE})


@member_page("playground/token/", "playground_token", Ability.USE, ACT)
def token(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    lifetime_seconds = api_keys.PLAYGROUND_TOKEN_LIFETIME.total_seconds()
    return JsonResponse({"token": api_keys.new_playground_token(viewer.member), "seconds": lifetime_seconds})


@member_page("playground/code/", "playground_code", Ability.USE, ACT)
def as_code(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    try:
        body = msgspec.to_builtins(msgspec.json.decode(request.body, type=_Call))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DraftlineError(f"That is not a chat request: {error}") from None
    calls = snippets.calls(links.site(request) + "/v1", body | {"stream": True})
    return render(request, "draftline/parts/snippets.html", {"snippets": calls})


def _about(listed: ListedModel) -> dict[str, Any]:
    traits = listed.traits
    if "speculation" not in traits.honoured:
        why_no_race = "Its workers cannot switch a drafter off for one request, so there is nothing to compare with."
    elif traits.drafter or "prediction" in traits.honoured:  # a worker that takes predictions also copies drafts
        why_no_race = ""
    else:
        why_no_race = "It is served without a drafter, so both runs would be the same."
    return {"defaults": traits.defaults, "same_text": traits.same_text, "why_no_race": why_no_race}
