from draftline.accounts import admins, invitations
from draftline_billing.payments.models import AutoTopUp
from tests.platform.payments.test_who_pays import attached


def test_someone_who_is_deactivated_is_no_longer_charged_and_their_invitations_lapse(shop, staff):
    shop.set_up_auto_top_up()
    link = invitations.create(shop.owner.member, "alias@example.com", "owner", "").link
    assert invitations.find(token := link.split("/")[-2])
    admins.change_user(shop.owner.user, staff.user, is_active=False)
    assert (AutoTopUp.objects.get().card_id, attached(shop), invitations.find(token)) == ("", [], None)
