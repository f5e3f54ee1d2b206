from django.urls import path, re_path
from django.views.generic import RedirectView

from draftline_web.views import credits, home, keys, limits, live, payments, sign_up, statements

urlpatterns = [
    path("", home.home, name="home"),
    path("keys/", keys.page, name="keys"),
    path("keys/<int:pk>/revoke/", keys.revoke, name="revoke_key"),
    path("credits/", credits.page, name="credits"),
    path("keys/<int:pk>/", keys.change_limits, name="key_limits"),
    path("limits/", limits.page, name="limits"),
    path("statements/", statements.page, name="statements"),
    path("statements/<str:month>/", statements.page, name="statements"),
    path("credits/buy/", payments.buy, name="buy"),
    path("credits/payments/", payments.history, name="payments"),
    path("credits/payments/<uuid:reference>/", payments.returned, name="payment"),
    path("credits/portal/", payments.portal, name="portal"),
    path("credits/auto-top-up/", payments.auto_top_up_page, name="auto_top_up"),
    path("credits/auto-top-up/off/", payments.turn_off, name="auto_top_up_off"),
    path("credits/auto-top-up/card/", payments.change_card, name="change_card"),
    path("credits/auto-top-up/card/<uuid:reference>/", payments.card_saved, name="card_saved"),
    path("live/", live.changes, name="live"),
    re_path(r"^signup/?$", sign_up.link),
    re_path(r"^login/?$", RedirectView.as_view(pattern_name="account_login", query_string=True)),
    path("favicon.ico", home.favicon),
]
