from django.urls import path

from draftline_web.views import keys, limits, statements

urlpatterns = [
    path("keys/<int:pk>/", keys.change_limits, name="key_limits"),
    path("limits/", limits.page, name="limits"),
    path("statements/", statements.page, name="statements"),
    path("statements/<str:month>/", statements.page, name="statements"),
]
