import json

from draftline.sso.models import Connection, Domain, Identity
from draftline.teams import closing, export
from tests.support import sso


def test_it_is_exported_without_its_secret_and_goes_when_the_organisation_closes(owner, provider, connection):
    sso.sign_on(provider, "new@example.com")
    exported = b"".join(export.for_owner(owner.member))
    assert {"sso_domain", "sso_provider", "sso_identity"} <= {
        json.loads(line)["type"] for line in exported.splitlines()
    }
    assert connection.sealed_secret.encode() not in exported
    closing.close_organisation(owner.member)
    assert [table.objects.count() for table in (Connection, Domain, Identity)] == [0, 0, 0]
