"""Pages follow a model's kind. Here the models that do not generate have the names that sort first."""

import json

import pytest

from draftline.catalogue import offers
from draftline.catalogue.models import Model
from draftline.fleet.models import Pool
from draftline.fleet.pools import pools
from tests.support.pictures import let_see
from tests.web.reading import edit, edit_form, element, elements, submit, text


@pytest.fixture
def retrievers(db):
    for name, kind, dimensions in (("a-rank", "rerank", 0), ("b-embed", "embedding", 384)):
        pools.add(name, None, kind=kind, dimensions=dimensions)
        offers.offer_model(name, name, None, input_price_nanos=20_000_000, output_price_nanos=0, context_length=256)


def test_the_models_page_gives_each_kind_its_own_facts(client, model, retrievers):
    let_see()
    generating, _, others = text(client.get("/models/")).partition("b-embed Embedding")
    assert "tiny Sees images" in generating and "takes at most 300 tokens" in generating
    assert "Input $0.02 Route /v1/embeddings" in others and "Vector length 384" in others
    assert "a-rank Rerank" in others and "Route /v1/rerank" in others
    assert not [word for word in ("Output", "Drafter", "Tokens a second", "First token") if word in others]
    assert "b-embed Embedding Down" in text(client.get("/status/"))


def test_the_first_snippets_are_a_chat_with_a_model_that_generates(client, owner, model, retrievers):
    for page in (client.get("/"), client.get("/quickstart/"), owner.browser.get("/keys/")):
        assert 'chat.completions.create( model="tiny"' in text(page, "snippet-python")
    options = [each["text"] for each in elements(owner.browser.get("/playground/")) if each["tag"] == "option"]
    assert options == ["tiny", "b-embed", "a-rank"]


def test_a_site_that_generates_nothing_speaks_of_no_chat_drafter_or_agent(client, owner, retrievers):
    for page in (client.get("/"), client.get("/quickstart/"), owner.browser.get("/keys/")):
        assert 'embeddings.create( model="b-embed"' in text(page, "snippet-python")
        assert not [word for word in ("chat", "drafter", "drafts", "agent", "Output") if word in text(page)]
    assert "/v1/rerank" in text(client.get("/quickstart/?model=a-rank"), "snippet-curl")


def test_a_key_for_one_reranker_gets_that_ones_snippets(owner, model, retrievers):
    page = submit(owner.browser, "/keys/", name="Search", allowed_models="a-rank")
    assert "/v1/rerank" in text(page, "snippet-curl") and '"a-rank"' in text(page, "snippet-typescript")


def test_a_receipt_of_an_embedding_has_no_output_and_no_first_token(owner, retrievers):
    owner.give("5")
    receipt = owner.spend(model="b-embed", completion_tokens=0, sampling={"inputs": 3})
    shown = text(owner.browser.get(f"/requests/{receipt.request_id}/"))
    assert "Receipt Embedding" in shown and "In all" in shown and "inputs 3" in shown
    assert not [word for word in ("Output", "First token", "Drafter", "stream") if word in shown]
    assert "Embedding b-embed" in text(owner.browser.get("/requests/"), "log")
    assert "no text was generated" in text(owner.browser.get("/"), "headline-speed")


def test_the_playground_is_told_each_models_kind_and_whether_it_sees(owner, model, retrievers):
    let_see()
    told = json.loads(element(owner.browser.get("/playground/"), "models")["text"])
    assert [(each["kind"], each["sees"]) for each in told.values()] == [
        ("generation", True),
        ("embedding", False),
        ("rerank", False),
    ]


def test_staff_make_an_embedding_pool_and_price_its_model_by_input_alone(staff):
    staff.browser.post("/console/fleet/pools/new/", {"name": "search", "kind": "embedding", "gpu_hour_cost_nanos": "0"})
    pool = Pool.objects.get(name="search", kind="embedding")
    edit(staff.browser, "/console/models/new/", name="e5", pools=pool.pk, input_price_nanos="0.02", context_length=512)
    address = f"/console/models/{Model.objects.get(name='e5').pk}/"
    assert "e5Embedding; public search 512 $0.02 \N{EN DASH} \N{EN DASH}" in text(staff.browser.get("/console/models/"))
    for page in (address, f"{address}prices/"):
        assert "output_price_nanos" not in edit_form(staff.browser.get(page))
    assert "The change is scheduled" in text(edit(staff.browser, f"{address}prices/", input_price_nanos="0.03"))


def test_a_pool_that_embeds_is_offered_no_check_drafter_or_twin(staff, retrievers):
    address = f"/console/fleet/pools/{Pool.objects.get(name='b-embed').pk}/"
    shown = text(staff.browser.get(address))
    assert "Embedding Serves b-embed; vectors of 384" in shown
    assert not [word for word in ("Check", "Drafters", "Twin") if word in shown]
    assert "Run the check" not in text(staff.browser.get(f"{address}check/"))
    assert "settings are saved" in text(edit(staff.browser, f"{address}settings/", quantization="fp16"))
    assert Pool.objects.values_list("kind", "quantization").get(name="b-embed") == ("embedding", "fp16")
