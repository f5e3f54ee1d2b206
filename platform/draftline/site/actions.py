"""Staff's actions on the site's own details, its legal pages and its incidents."""

from functools import partial

from draftline.core.staff_actions import Action, Field, Kind

_Optional = partial(Field, clearable=True)
CHANGE_SITE = Action(
    "SiteProfile",
    "site.change_profile",
    "draftline.site.profile.change",
    (
        Field("name", Kind.TEXT, "Site name", "On pages, in mail and on statements."),
        _Optional("support_email", Kind.TEXT, "Support address"),
        _Optional("legal_name", Kind.TEXT, "Legal name", "As statements are to show it."),
        _Optional("tax_id", Kind.TEXT, "Tax id", "Such as a VAT number."),
        _Optional("address", Kind.LINES, "Address"),
        Field("sign_ups_paused", Kind.SWITCH, "Sign-ups are paused"),
    ),
)
PUBLISH_POLICY = Action(
    "NewPolicy",
    "site.add_policy",
    "draftline.site.policies.publish",
    (
        Field("kind", Kind.TEXT, "Kind", "One of: terms, privacy, refunds.", required=True),
        Field("text", Kind.LINES, "Text", "Markdown, without HTML or images.", required=True),
    ),
)
POST_INCIDENT = Action(
    "NewIncident",
    "site.add_incident",
    "draftline.site.incidents.post",
    (Field("message", Kind.TEXT, "Message", "What is wrong, and what people should expect.", required=True),),
)
RESOLVE_INCIDENT = Action(
    "Resolution",
    "site.change_incident",
    "draftline.site.incidents.resolve",
    (_Optional("resolution", Kind.TEXT, "What happened", "For the status page."),),
)
