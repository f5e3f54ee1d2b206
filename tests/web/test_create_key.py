import pytest
from django.contrib.sessions.models import Session

from draftline.accounts import credentials, organisations
from draftline.catalogue import offers
from draftline.fleet.workers import adding
from tests.web.reading import element, once, text


def create(person, name="Laptop", token=None):
    return person.browser.post("/keys/", {"name": name, "once": token or once(person.browser.get("/keys/"))})


def test_a_new_key_is_shown_once_and_kept_only_as_a_hash(owner, model):
    page = create(owner)
    secret = text(page, "secret")
    assert owner.organisation.keys.get(name="Laptop").secret_hash == credentials.hash_secret(secret)
    assert "no-store" in page["cache-control"]
    assert secret not in str([session.get_decoded() for session in Session.objects.all()])
    assert secret not in owner.browser.get("/keys/").text


def test_a_reload_makes_no_second_key_and_shows_no_secret(owner):
    token = once(owner.browser.get("/keys/"))
    secret = text(create(owner, token=token), "secret")
    again = owner.browser.get(create(owner, token=token).url)
    assert "already created" in text(again)
    assert secret not in again.text
    assert owner.organisation.keys.filter(name="Laptop").count() == 1


def test_the_form_beside_a_new_key_makes_another(owner):
    first = create(owner)
    assert text(create(owner, token=once(first)), "secret") != text(first, "secret")


def test_a_key_needs_no_name(owner):
    assert "Unnamed key" in text(create(owner, " "), "keys")


@pytest.mark.parametrize(("name", "cause"), [("x" * 101, "at most 100"), ("a\x07b", "control"), ("a\0b", "Null")])
def test_a_bad_name_is_refused_beside_its_field_and_can_be_put_right(owner, name, cause):
    page = create(owner, name)
    assert cause in text(page, "id_name_error")
    assert element(page, "id_name")["value"] == name
    assert text(create(owner, token=once(page)), "secret").startswith("dl-")


def test_a_name_stays_text(owner):
    page = create(owner, '"><script>alert(1)</script>')
    assert '"><script>alert(1)</script>' in text(page, "keys")
    assert "<script>alert" not in page.text


@pytest.mark.parametrize("snippet", ["snippet-curl", "snippet-python"])
@pytest.mark.parametrize("public_url", ["", "https://llm.example.com"])
def test_snippets_hold_the_key_the_address_and_a_model_that_has_a_worker(owner, model, settings, snippet, public_url):
    settings.PUBLIC_URL = public_url
    offers.offer_model("with-worker", "gpu", None, input_price_nanos=1, output_price_nanos=1, context_length=100)
    adding.register("http://127.0.0.1:8001", "gpu", None)
    page = create(owner)
    for part in (text(page, "secret"), f"{public_url or 'http://testserver'}/v1", '"with-worker"'):
        assert part in text(page, snippet)


def test_later_the_snippets_read_the_key_from_the_environment(owner, model):
    page = owner.browser.get("/keys/")
    assert "Bearer $DRAFTLINE_API_KEY" in text(page, "snippet-curl")
    assert 'os.environ["DRAFTLINE_API_KEY"]' in text(page, "snippet-python")


def test_with_no_model_the_page_says_why_there_are_no_snippets(owner):
    assert "No model is on offer" in text(create(owner), "first-call")


def test_someone_without_an_organisation_gets_one(owner):
    owner.user.memberships.all().delete()
    create(owner)
    assert organisations.of_user(owner.user).keys.get().name == "Laptop"
