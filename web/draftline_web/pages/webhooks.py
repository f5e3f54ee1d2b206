from django.http import HttpRequest, HttpResponse

from draftline.accounts.roles import Ability
from draftline_web.common.routes import READ, member_page
from draftline_web.common.viewer import Viewer


@member_page("webhooks/", "webhooks", Ability.USE, READ)
def page(request: HttpRequest, viewer: Viewer) -> HttpResponse:
    return HttpResponse()
