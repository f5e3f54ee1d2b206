from django.urls import path, re_path
from django.views.generic import RedirectView

from draftline_web.views import credits, home, keys, live, sign_up

urlpatterns = [
    path("", home.home, name="home"),
    path("keys/", keys.page, name="keys"),
    path("keys/<int:pk>/revoke/", keys.revoke, name="revoke_key"),
    path("credits/", credits.page, name="credits"),
    path("live/", live.changes, name="live"),
    re_path(r"^signup/?$", sign_up.link),
    re_path(r"^login/?$", RedirectView.as_view(pattern_name="account_login", query_string=True)),
    path("favicon.ico", home.favicon),
]
