"""Tags for a page's links and its request."""

from django import template

from draftline.accounts import current_organisation
from draftline.core import request_ids
from draftline.promos import sign_up_codes

register = template.Library()
_LIVE_PARAMETERS = ("page", "seen", "until")


@register.simple_tag
def request_id() -> str:
    """The current request's id. It is in a context variable, as Django renders its 500 page without the request."""
    return request_ids.current.get() or ""


@register.simple_tag(takes_context=True)
def with_filters(context: template.RequestContext, before: int | None = None) -> str:
    """The open page's query, for another place in its list. It also works in a live update, which has that query."""
    query = context.request.GET.copy()
    for name in (*_LIVE_PARAMETERS, "before", current_organisation.FIELD):
        query.pop(name, None)
    if before:
        query["before"] = str(before)
    return f"?{query.urlencode()}" if query else ""


@register.simple_tag(takes_context=True)
def for_download(context: template.RequestContext) -> str:
    """The page's query plus its organisation, for a download. A file would not show that another tab had switched."""
    query = with_filters(context)
    return f"{query}{'&' if query else '?'}{current_organisation.FIELD}={context['viewer'].organisation.slug}"


@register.simple_tag(takes_context=True)
def carried_code(context: template.RequestContext) -> str | None:
    return sign_up_codes.carried_by(context.request)
