from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("", include("draftline.api.budget_urls")),
    path("", include("draftline.payments.urls")),
    path("", include("draftline.api.urls")),
    path("", include("draftline_web.payment_urls")),  # before the admin, with which it registers models
    path("admin/", admin.site.urls),
    path("accounts/", include("allauth.urls")),
    path("", include("draftline_web.budget_urls")),
    path("", include("draftline_web.urls")),
]
