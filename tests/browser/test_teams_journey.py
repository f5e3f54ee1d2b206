from playwright.sync_api import expect

from tests.e2e.visits import PASSWORD, create_key, follow, open_tab, press
from tests.support.calls import Api, answer

NAME = "<b>=1+1</b> & a very long name, which goes on for longer than any header has room for"


def test_a_colleague_is_invited_works_changes_role_and_is_removed(gateway, owner, visit, check):
    owner.give("5")
    page = visit(owner, "/team/")
    follow(page, "Rename organisation")
    page.get_by_label("Name").fill(NAME)
    press(page, "Save name")
    page.get_by_label("Email address").fill("grace@example.com")
    page.get_by_role("button", name="Invite").dblclick()
    link = page.locator("#link").inner_text()
    check(page, "team-invited")

    theirs = visit(path=link)
    check(theirs, "invitation")
    follow(theirs, "Create an account")
    theirs.get_by_label("Password").fill(PASSWORD)
    press(theirs, "Sign up")
    press(theirs, "Accept invitation")
    expect(theirs.locator("#balance")).to_have_text("$5.00")
    api = Api(gateway.url, create_key(theirs, "Theirs"))
    assert answer(api.chat()).status == 200
    theirs.locator("#organisations summary").click()
    expect(theirs.locator("#organisations button")).to_have_text([f"{NAME} Developer", "grace Owner"])
    check(theirs, "organisations-menu")

    open_tab(page, "Keys")
    follow(page, "Rotate First key")
    check(page, "rotate")
    press(page, "Rotate key")
    expect(page.locator("#secret")).to_contain_text("dl-")

    open_tab(page, "Team")
    follow(page, "Change role of grace@example.com")
    page.get_by_label("Role").select_option("billing")
    press(page, "Save role")
    check(page, "team")
    open_tab(theirs, "Overview")
    expect(theirs.get_by_role("navigation", name="Main")).not_to_contain_text("Playground")

    follow(page, "Remove grace@example.com")
    check(page, "remove-member")
    press(page, "Remove")
    expect(theirs.locator("#balance")).to_have_text("$0.00")  # their open page has left by itself
    assert answer(api.chat()).status == 401
    follow(page, "Audit log")
    expect(page.locator("#events")).to_contain_text("Member removed")
    check(page, "audit-log")
    expect(theirs.locator("main")).to_contain_text("removed you from the organisation")
