import uuid

from draftline_billing.payments.models import Event, Payment

JSON = "application/json"


def test_buying_and_paging_through_the_routes(shop, stranger):
    order = {"amount": 12.5, "idempotency_key": str(uuid.uuid4())}
    made, again = (shop.browser.post("/api/v1/payments", order, JSON).json()["data"] for _ in range(2))
    assert made == again
    shop.stripe.pay(made["checkout_url"].rpartition("/")[2])
    shop.hear()
    shop.browser.post("/api/v1/payments", {"amount": "$7"}, JSON)
    newest = shop.browser.get("/api/v1/payments?limit=1").json()
    [older] = shop.browser.get(newest["next"]).json()["data"]
    assert (newest["data"][0]["status"], older["status"], older["paid"]) == ("open", "paid", 12.5)
    assert shop.browser.get(f"/api/v1/payments/{made['id']}").json()["data"] == older
    assert stranger.browser.get(f"/api/v1/payments/{made['id']}").status_code == 404
    assert stranger.browser.get("/api/v1/payments").json()["data"] == []
    assert shop.owner.program.post("/api/v1/payments", order, JSON).status_code == 403
    assert shop.browser.post("/api/v1/payments/portal").json()["data"]["url"].endswith("/portal")

    for amount in ("1,5", -5, "NaN", 1e30, 1, True, None, [5]):
        refused = shop.browser.post("/api/v1/payments", {"amount": amount}, JSON)
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "amount")
    shop.stand_in.down = True
    assert shop.browser.post("/api/v1/payments", {"amount": 5}, JSON).status_code == 503


def test_auto_top_up_through_the_routes(shop):
    route, terms = "/api/v1/auto-top-up", {"threshold": 5, "amount": 10, "monthly_ceiling": 50}
    assert shop.browser.get(route).status_code == 404
    assert shop.browser.post(f"{route}/card", {}, JSON).json()["error"]["code"] == "auto_top_up_off"
    assert shop.browser.put(route, terms | {"consent": False}, JSON).json()["error"]["param"] == "consent"
    assert shop.browser.put(route, terms | {"consent": True}, JSON).json()["data"]["state"] == "needs_card"
    shop.stripe.pay(shop.browser.post(f"{route}/card", {}, JSON).json()["data"]["url"].rpartition("/")[2])
    shop.hear()
    assert shop.browser.get(route).json()["data"].items() >= (terms | {"state": "on"}).items()
    assert (shop.browser.delete(route).status_code, shop.state()) == (204, "off")


def test_staff_can_read_payments_and_events_but_not_change_them(shop, staff):
    shop.buy()
    shop.hear()
    for table, shown in [(Payment, shop.owner.organisation.slug), (Event, "checkout.session.completed")]:
        listing = f"/admin/payments/{table._meta.model_name}/"
        assert shown in staff.browser.get(listing, {"q": "pi_"}).text
        row = f"{listing}{table.objects.last().pk}/"
        assert shown in staff.browser.get(f"{row}change/").text
        assert [staff.browser.post(row + action).status_code for action in ("change/", "delete/")] == [403, 403]
