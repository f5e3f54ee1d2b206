from django.urls import path

from draftline.api import keys, limits, statements

urlpatterns = [
    path("v1/key", keys.ThisKeyView.as_view()),
    path("api/v1/limits", limits.LimitsView.as_view()),
    path("api/v1/notices", limits.NoticesView.as_view()),
    path("api/v1/statements", statements.StatementsView.as_view()),
    path("api/v1/statements/<str:month>", statements.StatementView.as_view()),
]
