from rest_framework.generics import ListAPIView

from draftline.catalogue import aliases
from draftline.usage import rollups
from tests.web.conftest import model  # noqa: F401
from tests.web.reading import downloaded
from tests.web.test_every_route import all_routes

OWN_PAGING = {"api/v1/pools", "api/v1/workers", "api/v1/margins", "api/v1/usage", "api/v1/clusters"}


def test_a_list_refuses_a_filter_that_it_does_not_have(staff):
    lists = {route for route, view in all_routes() if issubclass(getattr(view, "cls", object), ListAPIView)}
    for route in (each for each in lists | OWN_PAGING if "<" not in each):
        answer = staff.browser.get(f"/{route}", {"nonsense": 1, "limit": 1})
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, "nonsense"), route
    assert "The filters are organisation." in staff.browser.get("/api/v1/grants?org=a").json()["error"]["message"]
    assert staff.browser.get("/api/v1/grants", {"organisation": staff.user.email, "limit": 1}).status_code == 200


def test_an_alias_filters_as_its_model_and_an_unknown_name_matches_nothing(owner, model):  # noqa: F811
    aliases.point("latest", "tiny", None)
    owner.give("5")
    owner.spend()
    rollups.roll_up()
    owner.spend()
    for name, count in (("tiny", 2), ("Latest", 2), ("unknown", 0)):
        query = {"model": name}
        for group_by in ("model", "tag"):
            usage = owner.browser.get("/api/v1/usage", query | {"group_by": group_by}).json()["data"]
            assert usage["total"]["requests"] == sum(group["requests"] for group in usage["groups"]) == count
        assert len(owner.browser.get("/api/v1/requests", query).json()["data"]) == count
        assert owner.browser.get("/api/v1/refusals", query).json()["data"] == []
        for file, rows in (("requests.csv", count), ("usage.csv", min(count, 1))):
            assert len(downloaded(owner.browser.get(f"/api/v1/{file}", query)).splitlines()) == 1 + rows
