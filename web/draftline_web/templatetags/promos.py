from django import template

from draftline.promos import sign_up_codes

register = template.Library()


@register.simple_tag(takes_context=True)
def carried_code(context: template.RequestContext) -> str | None:
    return sign_up_codes.carried_by(context.request)
