from django.urls import path

from draftline.api import payments

urlpatterns = [
    path("api/v1/payments", payments.PaymentsView.as_view()),
    path("api/v1/payments/<uuid:reference>", payments.OnePaymentView.as_view()),
    path("api/v1/payments/portal", payments.PortalView.as_view()),
    path("api/v1/auto-top-up", payments.AutoTopUpView.as_view()),
    path("api/v1/auto-top-up/card", payments.CardView.as_view()),
    path("api/v1/stripe/webhook", payments.WebhookView.as_view()),
]
