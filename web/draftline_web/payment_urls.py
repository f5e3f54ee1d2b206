from django.urls import path

from draftline_web.admin import payments as _admin  # noqa: F401 - importing it registers its models
from draftline_web.views import payments

urlpatterns = [
    path("credits/buy/", payments.buy, name="buy"),
    path("credits/payments/", payments.history, name="payments"),
    path("credits/payments/<uuid:reference>/", payments.returned, name="payment"),
    path("credits/portal/", payments.portal, name="portal"),
    path("credits/auto-top-up/", payments.auto_top_up_page, name="auto_top_up"),
    path("credits/auto-top-up/off/", payments.turn_off, name="auto_top_up_off"),
    path("credits/auto-top-up/card/", payments.change_card, name="change_card"),
    path("credits/auto-top-up/card/<uuid:reference>/", payments.card_saved, name="card_saved"),
]
