from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("", include("draftline.api.urls")),
    path("admin/", admin.site.urls),
    path("accounts/", include("allauth.urls")),
    path("", include("draftline_web.urls")),
]
