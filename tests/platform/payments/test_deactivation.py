import pytest

from draftline.teams import invitations, members, users
from draftline_billing.payments.models import AutoTopUp, Customer
from tests.platform.payments.shopping import Shop
from tests.platform.payments.test_who_pays import attached
from tests.support.people import person


def test_someone_who_is_deactivated_is_no_longer_charged_and_their_invitations_lapse(shop, staff):
    shop.set_up_auto_top_up()
    link = invitations.create(shop.owner.member, "alias@example.com", "owner", "").link
    assert invitations.find(token := link.split("/")[-2])
    users.change_user(shop.owner.user, staff.user, is_active=False)
    assert (AutoTopUp.objects.get().card_id, attached(shop), invitations.find(token)) == ("", [], None)


@pytest.mark.parametrize("role", ["owner", "billing"])
def test_receipts_never_pass_to_someone_who_is_deactivated(shop, staff, bookkeeper, role):
    heir = person("heir@example.com", joins=shop.owner.organisation, role=role)
    Shop(bookkeeper, shop.stand_in).buy("20")
    users.change_user(shop.owner.user, staff.user, is_active=False)
    members.remove(bookkeeper.member, bookkeeper.member)
    assert Customer.objects.get().email == heir.user.email
