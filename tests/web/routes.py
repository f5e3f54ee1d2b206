"""Every route, and who may read and change it. `test_every_route.py` fails on one that is not here."""

ANYONE = {"visitor", "key", "stranger", "owner", "developer", "billing"}
MEMBERS = {"stranger", "owner", "developer", "billing"}  # the stranger owns an organisation of their own
USERS, PAYERS, OWNERS = MEMBERS - {"billing"}, MEMBERS - {"developer"}, {"stranger", "owner"}
KEYS, STAFF, PROGRAMS_WITH_A_SECRET = {"key"}, set(), set()


def ours(actors):
    """For a route that names an object of the owner's organisation."""
    return actors - {"stranger"}


# Every route under these is for staff alone.
STAFF_PREFIXES = ("admin/", "console/")
GATEWAY = {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages", "/v1/messages/count_tokens"}
GATEWAY |= {"/v1/embeddings", "/v1/rerank"}
GATEWAY_WITHOUT_A_KEY = {"/healthz", "/readyz", "/metrics", "/live/pulse", "/v1/doctor"}

_ALIKE = [
    (
        ANYONE,
        r""" models/ quickstart/ reference/ status/ legal/<str:kind>/ legal/<str:kind>/<int:version>/ logo.png
        favicon.ico ^signup/?$ ^login/?$ api/v1/schema
        invitations/<str:token>/ admin/logout/ ^(?:api/)?v1(?:/|$) ^(?:models|key|generation)$
        ^(?:(?:chat/)?completions|embeddings|rerank|responses|messages(?:/count_tokens)?)/?$
        accounts/login/ accounts/logout/ accounts/signup/ accounts/inactive/ accounts/confirm-email/
        accounts/^confirm-email/(?P<key>[-:\w]+)/$ accounts/password/reset/ accounts/password/reset/done/
        accounts/password/reset/key/done/ accounts/^password/reset/key/(?P<uidb36>[0-9A-Za-z]+)-(?P<key>.+)/$
        accounts/login/code/confirm/ accounts/reauthenticate/code/ accounts/reauthenticate/code/confirm/
        accounts/2fa/authenticate/
        accounts/3rdparty/login/cancelled/ accounts/3rdparty/login/error/ accounts/3rdparty/signup/
        accounts/social/login/cancelled/ accounts/social/login/error/ accounts/social/signup/
        accounts/social/connections/ accounts/github/login/ accounts/github/login/callback/
        accounts/google/login/ accounts/google/login/callback/ accounts/google/login/token/ """,
    ),
    (
        MEMBERS,
        """ credits/ live/ requests/ requests/export.csv requests/export.json team/leave/ organisations/new/
        privacy/close-account/ api/v1/organisations spend/ spend/export.csv keys/tokens/ api/v1/tokens
        api/v1/credits api/v1/usage.csv
        accounts/email/ accounts/reauthenticate/ accounts/password/change/ accounts/password/set/ accounts/3rdparty/
        accounts/2fa/ accounts/2fa/reauthenticate/ accounts/2fa/totp/activate/ accounts/2fa/totp/deactivate/
        accounts/2fa/recovery-codes/ accounts/2fa/recovery-codes/generate/ accounts/2fa/recovery-codes/download/
        api/v1/ledger api/v1/requests api/v1/requests.csv api/v1/requests.json api/v1/usage api/v1/notices
        api/v1/members api/v1/refusals """,
    ),
    (MEMBERS, "rent/ rent/<str:month>/ api/v1/rent api/v1/contract"),
    (PAYERS, "invoices/ api/v1/invoices"),
    (
        STAFF,
        """ api/v1/organisations/<str:reference>/contract api/v1/contracts/<int:pk>/end api/v1/receivables
        api/v1/receivables/<str:number>/payments api/v1/receivables/<str:number>/void
        api/v1/receivables/payments/<int:pk>/reverse api/v1/organisations/<str:reference>/stop """,
    ),
    (ours(MEMBERS), "requests/<str:any_id>/ organisations/<slug:slug>/choose/"),
    (ANYONE, "sso/ sso/start/<slug:slug>/ sso/callback/<slug:slug>/ sso/join/ sso/staff/ sso/staff/callback/"),
    (MEMBERS, "sso/confirm/"),
    (ours(MEMBERS), "sso/leave/<slug:slug>/"),
    (OWNERS, "team/sso/ team/sso/provider/ team/sso/provider/remove/ team/sso/require/ team/sso/stop-requiring/"),
    (ours(OWNERS), "team/sso/domains/<int:pk>/prove/ team/sso/domains/<int:pk>/remove/ sso/recover/<slug:slug>/"),
    (USERS, "playground/ playground/token/ playground/code/"),
    (USERS, "batches/ batches/files/ webhooks/ api/v1/webhooks"),
    (
        ours(USERS),
        "batches/<str:batch_id>/cancel/ batches/files/<str:file_id>/ batches/files/<str:file_id>/delete/",
    ),
    (
        ours(USERS),
        """ webhooks/<int:pk>/ webhooks/<int:pk>/edit/ webhooks/<int:pk>/pause/ webhooks/<int:pk>/enable/
        webhooks/<int:pk>/rotate/ webhooks/<int:pk>/delete/ webhooks/<int:pk>/test/
        webhooks/<int:pk>/deliveries/<int:delivery_id>/resend/ api/v1/webhooks/<int:pk> api/v1/webhooks/<int:pk>/rotate
        api/v1/webhooks/<int:pk>/test api/v1/webhooks/<int:pk>/deliveries
        api/v1/webhooks/<int:pk>/deliveries/<int:delivery_id>/resend """,
    ),
    (ours(USERS), "keys/<int:pk>/ keys/<int:pk>/rotate/ keys/<int:pk>/revoke/ api/v1/keys/<int:pk>/rotate"),
    (
        PAYERS,
        """ statements/ statements/<str:month>/ credits/buy/ credits/payments/ credits/portal/ credits/auto-top-up/
        credits/auto-top-up/off/ credits/auto-top-up/card/ api/v1/statements api/v1/statements/<str:month>
        credits/auto-top-up/card/remove/
        api/v1/payments api/v1/payments/portal api/v1/auto-top-up api/v1/auto-top-up/card credits/card/
        statements/details/ statements/<str:month>.pdf statements/<str:month>.csv api/v1/billing-details
        api/v1/statements/<str:month>.pdf api/v1/statements/<str:month>.csv """,
    ),
    (
        ours(PAYERS),
        """ credits/payments/<uuid:reference>/ credits/auto-top-up/card/<uuid:reference>/
        api/v1/payments/<uuid:reference> credits/payments/<uuid:reference>/invoice/
        api/v1/payments/<uuid:reference>/invoice """,
    ),
    (
        OWNERS,
        """ team/rename/ team/audit-log/ privacy/stop/ privacy/delete/ privacy/export/ privacy/export-all/
        privacy/responses/on/ privacy/responses/off/ privacy/responses/days/ privacy/responses/delete/
        privacy/close-organisation/ api/v1/invitations api/v1/events api/v1/export api/v1/traffic/requests """,
    ),
    (
        ours(OWNERS),
        """ team/<int:pk>/ team/<int:pk>/remove/ team/invitations/<int:pk>/cancel/ api/v1/members/<int:pk>
        api/v1/invitations/<int:pk> keys/tokens/<int:pk>/revoke/ api/v1/tokens/<int:pk> """,
    ),
    (KEYS, "v1/models v1/models/<path:name> v1/credits v1/credits/redeem v1/key v1/generation"),
    (KEYS, "v1/responses/<str:response_id> v1/responses/<str:response_id>/input_items"),
    (KEYS, "v1/files v1/files/<str:file_id> v1/files/<str:file_id>/content"),
    (KEYS, "v1/marketplaces/openrouter/models v1/marketplaces/huggingface/costs"),
    (KEYS, "v1/batches v1/batches/<str:batch_id> v1/batches/<str:batch_id>/cancel"),
    (
        STAFF,
        """ api/v1/campaigns api/v1/campaigns/<int:pk> api/v1/campaigns/<int:pk>/codes
        api/v1/campaigns/<int:pk>/codes.csv api/v1/codes/<str:code> api/v1/grants api/v1/grants/<int:pk>/revoke
        api/v1/refunds api/v1/tiers api/v1/tiers/<int:pk> api/v1/organisations/<str:reference>/limits
        api/v1/organisations/<str:reference>/suspension api/v1/audit-log api/v1/pools api/v1/pools/<int:pk>
        api/v1/pools/<int:pk>/token api/v1/pools/<int:pk>/drafters api/v1/pools/<int:pk>/roll-out
        api/v1/pools/<int:pk>/roll-back api/v1/models api/v1/models/<int:pk> api/v1/workers api/v1/workers/<int:pk>
        api/v1/workers/<int:pk>/drain api/v1/workers/<int:pk>/resume api/v1/pins api/v1/pins/<int:pk> api/v1/tunings
        api/v1/tunings/<int:pk> api/v1/tunings/<int:pk>/cancel api/v1/margins api/v1/site api/v1/site/logo
        api/v1/policies api/v1/incidents api/v1/incidents/<int:pk>/resolve api/v1/doctor api/v1/clusters
        api/v1/clusters/grants api/v1/clusters/revoke api/v1/models/<int:pk>/prices api/v1/pools/<int:pk>/checks
        api/v1/models/<int:pk>/prices/<int:change_id> api/v1/aliases api/v1/aliases/<path:name>
        api/v1/pools/<int:pk>/worker-key """,
    ),
    (
        PROGRAMS_WITH_A_SECRET,
        """ api/v1/stripe/webhook api/v1/fleet/join api/v1/fleet/heartbeat
        api/v1/fleet/drafters/<int:version_id>/<str:name>/<int:index> """,
    ),
]
# By route: who may read it, and who may change it.
ROUTES = {route: (actors, actors) for actors, routes in _ALIKE for route in routes.split()} | {
    "": (ANYONE, ANYONE),
    "keys/": (MEMBERS, USERS),
    "limits/": (MEMBERS, PAYERS),
    "team/": (MEMBERS, OWNERS),
    "privacy/": (MEMBERS, OWNERS),
    "api/v1/keys": (MEMBERS, USERS),
    "api/v1/keys/<int:pk>": (ours(MEMBERS), ours(USERS)),
    "api/v1/limits": (MEMBERS, PAYERS),
    "api/v1/traffic": (MEMBERS, OWNERS),
    "api/v1/stored-responses": (MEMBERS, OWNERS),
}

# All that a management token may do, by its scope.
_USAGE = {
    f"GET api/v1/{each}" for each in ("usage", "usage.csv", "requests", "requests.csv", "requests.json", "refusals")
}
_BILLING = """ credits ledger limits notices billing-details statements statements/<str:month>
    statements/<str:month>.pdf statements/<str:month>.csv
    contract invoices rent payments payments/<uuid:reference> payments/<uuid:reference>/invoice """
_KEYS = {"GET api/v1/keys", "GET api/v1/keys/<int:pk>"}
_WEBHOOKS = {f"GET api/v1/webhooks{each}" for each in ("", "/<int:pk>", "/<int:pk>/deliveries")}
BY_SCOPE = {
    "usage:read": _USAGE,
    "billing:read": _USAGE | {f"GET api/v1/{each}" for each in _BILLING.split()},
    "keys:read": _KEYS,
    "keys:write": _KEYS
    | {
        "POST api/v1/keys",
        "PATCH api/v1/keys/<int:pk>",
        "DELETE api/v1/keys/<int:pk>",
        "POST api/v1/keys/<int:pk>/rotate",
    },
    "limits:write": {"GET api/v1/limits", "PATCH api/v1/limits"},
    "webhooks:read": _WEBHOOKS,
    "webhooks:write": _WEBHOOKS
    | {"POST api/v1/webhooks", "PATCH api/v1/webhooks/<int:pk>", "DELETE api/v1/webhooks/<int:pk>"}
    | {f"POST api/v1/webhooks/<int:pk>/{each}" for each in ("rotate", "test", "deliveries/<int:delivery_id>/resend")},
}
