"""The playground page and its token. The browser calls the gateway itself, so no answer passes through here."""

from typing import Annotated, Any, Literal

import msgspec
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from draftline.accounts.roles import Ability
from draftline.catalogue.listing import ListedModel
from draftline.core import links
from draftline.core.errors import DraftlineError
from draftline.gateway.http_sink import MAX_BODY_BYTES
from draftline.gateway.images import decoder
from draftline.keys import api_keys
from draftline.protocol.types import EMBEDDING, GENERATION, RERANK
from draftline_web.common.routes import ACT, READ, member_page
from draftline_web.common.viewer import Viewer
from draftline_web.pages import snippets
from draftline_web.pages.public import offered_to


class _Text(msgspec.Struct, tag="text"):
    text: str


class _ImageFile(msgspec.Struct):
    url: Annotated[str, msgspec.Meta(pattern=rf"\A{snippets.IMAGE_FILE}\Z")]


class _Image(msgspec.Struct, tag="image_url"):
    image_url: _ImageFile


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Text | _Image]


class _Call(msgspec.Struct, omit_defaults=True, tag_field="kind"):
    model: str


class _Embedding(_Call, tag=EMBEDDING):
    input: list[str]


class _Rerank(_Call, tag=RERANK):
    query: str
    documents: list[str]


class _Chat(_Call, tag=GENERATION):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    max_tokens: int | None = None
    temperature: int | float | None = None
    top_p: int | float | None = None
    seed: int | None = None
    speculation: dict[Literal["mode"], Literal["exact", "off"]] | None = None


@member_page("playground/", "playground", Ability.USE, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    offered = offered_to(request)
    context = {
        "offered": offered,
        "models": {each.model.name: _about(each) for each in offered},
        "chosen": request.GET.get("model"),
        "is_race": request.GET.get("view") == "race",
        "key_variable": snippets.KEY_VARIABLE,
        "query": snippets.QUERY,
        "texts": "\n".join(snippets.DOCUMENTS),
        "image_bytes": decoder.MAX_BYTES,
        "body_bytes": MAX_BODY_BYTES,
    }
    return render(request, "draftline/playground/page.html", context)


@member_page("playground/token/", "playground_token", Ability.USE, ACT)
def token(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    lifetime_seconds = api_keys.PLAYGROUND_TOKEN_LIFETIME.total_seconds()
    return JsonResponse({"token": api_keys.new_playground_token(viewer.member), "seconds": lifetime_seconds})


@member_page("playground/code/", "playground_code", Ability.USE, ACT)
def as_code(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    try:
        body = msgspec.to_builtins(msgspec.json.decode(request.body, type=_Chat | _Embedding | _Rerank))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DraftlineError(f"That is not a request of the playground's: {error}") from None
    if (kind := body.pop("kind")) == GENERATION:
        body["stream"] = True
    calls = snippets.calls(links.site(request) + "/v1", body, kind=kind)
    return render(request, "draftline/parts/snippets.html", {"snippets": calls})


def _about(listed: ListedModel) -> dict[str, Any]:
    traits = listed.traits
    if "speculation" not in traits.honoured:
        why_no_race = "Its workers cannot switch a drafter off for one request, so there is nothing to compare with."
    elif traits.drafter or "prediction" in traits.honoured:  # a worker that takes predictions also copies drafts
        why_no_race = ""
    else:
        why_no_race = "It is served without a drafter, so both runs would be the same."
    return {
        "kind": traits.kind,
        "sees": "image" in traits.input_modalities,
        "defaults": traits.defaults,
        "same_text": traits.same_text,
        "why_no_race": why_no_race,
    }
