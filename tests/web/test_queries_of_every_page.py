from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from draftline.accounts import organisations, tokens
from draftline.catalogue import aliases, offers
from draftline.fleet import lookups
from draftline.fleet.drafters import versions
from draftline.fleet.workers import adding
from draftline.keys import api_keys
from draftline.promos import campaigns, redeeming
from draftline.site import incidents, policies
from draftline.teams import invitations
from draftline.usage import rollups
from draftline_billing.promos import promo_codes
from tests.support.people import person
from tests.web.test_every_route import all_routes

MOST_QUERIES = 37


def add_one_of_everything(staff, number):
    organisation = staff.organisation
    staff.give("1")
    offers.offer_model(f"m{number}", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=9)
    adding.register(f"http://worker-{number}:8000", ["main", f"pool-{number}"][number % 2], None)
    versions.add_from_hub(lookups.find_pool("main"), f"acme/v{number}", None)
    member = person(f"member-{number}@example.com", joins=organisation)
    organisations.create(f"Another {number}", owner=staff.user)
    invitations.create(staff.member, f"invited-{number}@example.com", "billing", "")
    campaigns.create(f"CODE-{number}", None, amount_nanos=10**9)
    redeeming.redeem(person(f"customer-{number}@example.com").organisation, "CODE-0", None)
    tokens.create(staff.member, "Another", ["usage:read"])
    aliases.point(f"alias-{number}", f"m{number}", None)
    incidents.post("Slow", None)
    policies.publish("terms", f"Version {number}", None)
    key_id = api_keys.create(organisation, "Another", member.user)[0].pk
    staff.spend(key_id=key_id, model=f"m{number}")
    rollups.roll_up()
    return staff.spend(key_id=key_id, model=f"m{number}")


def test_no_page_has_many_queries_or_more_of_them_with_more_rows(staff):
    def queries_by_page():
        counts = {}
        for address in addresses:
            cache.clear()
            with CaptureQueriesContext(connection) as queries:
                status = staff.browser.get(address).status_code
            if status == 200:
                counts[address] = len(queries)
        return counts

    receipt, *_ = (add_one_of_everything(staff, number) for number in range(3))
    pool, grant = lookups.find_pool("main"), staff.balance().grants[0]
    pks = {
        "keys/": staff.key.pk,
        "team/": staff.member.pk,
        "pools/": pool.pk,
        "models/": pool.offered_models.first().pk,
    }
    pks |= {"grants/": grant.pk, "organisations/": staff.organisation.pk}
    pks["campaigns/"] = promo_codes.find("CODE-0").campaign_id
    addresses = ["/?range=month&tz=Asia/Kolkata", "/live/?page=overview", "/live/?page=credits", "/live/?page=requests"]
    addresses += ["/legal/terms/", "/console/campaigns/clusters/revoke/?trait=domain&value=example.com"]
    for route, view in all_routes():
        if view.__module__.startswith(("draftline_web.pages", "draftline_web.console")) and "export" not in route:
            pk = next((pk for part, pk in pks.items() if part in route), 0)
            addresses.append("/" + route.replace("<int:pk>", str(pk)).replace("<str:any_id>", receipt.request_id))
    staff.browser.get("/")  # a first visit also chooses the session's organisation
    few = queries_by_page()
    for number in range(3, 10):
        add_one_of_everything(staff, number)
    assert queries_by_page() == few
    assert len(few) > 45 and {address: count for address, count in few.items() if count > MOST_QUERIES} == {}
