"""Staff's actions on organisations, their credit, tiers, campaigns, users and staff groups."""

from dataclasses import replace
from functools import partial

from draftline.core.staff_actions import SUPERUSER, Action, Field, Kind, requiring

FIND_ORGANISATION = "draftline.accounts.organisations.find"
ORGANISATION = Field(
    "organisation",
    Kind.RECORD,
    "Organisation",
    "Its slug, its name or a member's address.",
    required=True,
    find=FIND_ORGANISATION,
)

_RATES = (
    Field("requests_per_minute", Kind.WHOLE, "Requests a minute", "0 means no limit.", flag="--rpm"),
    Field("tokens_per_minute", Kind.WHOLE, "Tokens a minute", "0 means no limit.", flag="--tpm"),
    Field("concurrent_requests", Kind.WHOLE, "Requests at once", "0 means no limit.", flag="--concurrency"),
)
_TIER = (
    Field("name", Kind.TEXT, "Name"),
    *_RATES,
    Field(
        "from_paid_nanos",
        Kind.USD,
        "From paid (USD)",
        "Organisations that have paid this much reach it. Empty: only staff assign it.",
        clearable=True,
        clear_flag="--by-hand",
    ),
)
CHANGE_TIER = Action("TierChanges", "accounts.change_tier", "draftline.accounts.tiers.save", _TIER)
ADD_TIER = Action("NewTier", "accounts.add_tier", CHANGE_TIER.rule, requiring(_TIER, "name"))

_CHANGE_ORGANISATION = "accounts.change_organisation"
SET_LIMITS = Action(
    "OverrideChanges",
    _CHANGE_ORGANISATION,
    "draftline.accounts.organisations.set_limits",
    (
        Field(
            "pinned_tier",
            Kind.RECORD,
            "Tier",
            "Its tier, whatever it pays. Empty: its payments choose.",
            clearable=True,
            find="draftline.accounts.tiers.find",
            table="accounts.Tier",
            flag="--tier",
            clear_flag="--unpin",
        ),
        *(replace(each, clearable=True, help="0 means no limit. Empty: the tier's.") for each in _RATES),
    ),
)
RENAME_ORGANISATION = Action(
    "NewName",
    _CHANGE_ORGANISATION,
    "draftline.accounts.organisations.rename",
    (Field("name", Kind.TEXT, "Name", required=True, most=100),),
)

_Reason = partial(Field, "reason", Kind.TEXT, "Reason", required=True)
_IN_THE_LEDGER = _Reason("The organisation sees it in its ledger.")
_Amount = partial(Field, "amount_nanos", Kind.USD, "Amount (USD)", required=True, least=1, flag="--credit")
SUSPEND = Action(
    "Suspension",
    _CHANGE_ORGANISATION,
    "draftline.accounts.suspension.suspend",
    (_Reason("The organisation's members and programs see it."),),
)
GRANT = Action(
    "NewGrant",
    "billing.add_grant",
    "draftline.accounts.credit.grant",
    (
        _Amount(),
        _IN_THE_LEDGER,
        Field("expires_at", Kind.LAST_DAY, "Usable until", "In UTC. Empty: for ever.", clearable=True),
    ),
)
REVOKE = Action("Reason", "billing.change_grant", "draftline.accounts.credit.revoke", (_Reason("For the audit log."),))
REFUND = Action("NewRefund", "billing.add_grant", "draftline.accounts.credit.refund", (_IN_THE_LEDGER,))

_Count = partial(Field, clearable=True, least=1)
ADD_CAMPAIGN = Action(
    "NewCampaign",
    "billing.add_campaign",
    "draftline.accounts.campaigns.create_from_fields",
    (
        Field("code", Kind.TEXT, "Code", "The shared code, or what each code of a batch begins with.", required=True),
        Field("name", Kind.TEXT, "Name", "For staff. Empty: the code.", clearable=True),
        _Amount("What each organisation gets."),
        _Count("batch", Kind.WHOLE, "Single-use codes", "How many to make. Empty: one shared code.", most=10_000),
        _Count("max_redemptions", Kind.WHOLE, "Max redemptions", "Empty: no limit."),
        Field("starts_at", Kind.FIRST_DAY, "Redeemable from", "In UTC. Empty: from now.", clearable=True),
        Field("ends_at", Kind.LAST_DAY, "Redeemable until", "In UTC. Empty: with no end.", clearable=True),
        _Count("credit_days", Kind.WHOLE, "Credit lasts (days)", "From its redemption. Empty: for ever.", most=36_500),
        Field("new_organisations_only", Kind.SWITCH, "New organisations only", "Those that have never had credit."),
        _Count("max_per_network", Kind.WHOLE, "Most for each network", "An IPv4 /24 or an IPv6 /48, such as a campus."),
        _Count("max_per_domain", Kind.WHOLE, "Most for each mail domain", "Gmail and the like are not counted."),
        Field("needs_card", Kind.SWITCH, "Needs a saved card", "Each card redeems it once."),
        Field("needs_github", Kind.SWITCH, "Needs GitHub", "Each GitHub account redeems it once."),
    ),
)

# Whoever can change users can give themselves every other permission.
CHANGE_USER = Action(
    "UserChanges",
    SUPERUSER,
    "draftline.accounts.admins.change_user",
    (
        Field("is_active", Kind.SWITCH, "Active", "Switching it off also revokes the keys that they made, for good."),
        Field("is_staff", Kind.SWITCH, "Staff", "They can open the console, with their groups' permissions."),
        Field("is_superuser", Kind.SWITCH, "Superuser", "As staff, they have every permission."),
        Field("groups", Kind.RECORDS, "Staff groups", clearable=True, table="auth.Group"),
    ),
)
_GROUP = (
    Field("name", Kind.TEXT, "Name"),
    Field("permissions", Kind.RECORDS, "Permissions", clearable=True, table="auth.Permission"),
)
CHANGE_GROUP = Action("GroupChanges", "auth.change_group", "draftline.accounts.staff_groups.save", _GROUP)
ADD_GROUP = Action("NewGroup", "auth.add_group", CHANGE_GROUP.rule, requiring(_GROUP, "name"))
