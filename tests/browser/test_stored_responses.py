from playwright.sync_api import expect

from draftline.core import request_ids
from draftline.stored_responses.models import StoredTurn
from tests.e2e.visits import press
from tests.support.calls import Api


def test_a_stored_response_is_found_without_its_secret_and_goes_with_the_switch(gateway, owner, visit, check):
    owner.give("5")
    response_id = Api(gateway.url, owner.secret).sdk().responses.create(model="tiny", input="Hello").id
    page, asked = visit(owner, "/requests/"), []
    page.on("request", lambda request: asked.append(request.url))
    page.get_by_label("Search").fill(response_id)
    press(page, "Apply")
    expect(page.get_by_label("Search")).to_have_value(request_ids.without_secrets(response_id))
    expect(page.locator("#log tbody tr")).to_have_count(1)
    assert asked and request_ids.parse(response_id).secret not in " ".join(asked)

    page.goto("/privacy/")
    expect(page.locator("#stored")).to_contain_text("1 response is stored")
    check(page, "privacy-storing")
    switch = page.get_by_role("switch", name="Store responses", exact=True)
    page.once("dialog", lambda question: question.dismiss())
    switch.click()
    expect(switch).to_be_checked()
    assert StoredTurn.objects.exists()
    page.once("dialog", lambda question: question.accept())
    switch.press("Space")
    expect(switch).not_to_be_checked()
    assert not StoredTurn.objects.exists()
