from rest_framework.generics import ListAPIView

from tests.web.test_every_route import all_routes

OWN_PAGING = {"api/v1/pools", "api/v1/workers", "api/v1/margins", "api/v1/usage"}


def test_a_list_refuses_a_filter_that_it_does_not_have(staff):
    lists = {route for route, view in all_routes() if issubclass(getattr(view, "cls", object), ListAPIView)}
    for route in (each for each in lists | OWN_PAGING if "<" not in each):
        answer = staff.browser.get(f"/{route}", {"nonsense": 1, "limit": 1})
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, "nonsense"), route
    assert "The filters are organisation." in staff.browser.get("/api/v1/grants?org=a").json()["error"]["message"]
    assert staff.browser.get("/api/v1/grants", {"organisation": staff.user.email, "limit": 1}).status_code == 200
