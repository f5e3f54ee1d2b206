"""The pages' URLs. Importing a file of `pages/` or `console/` declares its own."""

import pkgutil
from importlib import import_module

from django.urls import include, path, re_path
from django.views.generic import RedirectView

from draftline_web import console, pages
from draftline_web.common import routes
from draftline_web.pages.public import sign_up_link

for package in (pages, console):
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")

urlpatterns = [
    *sorted(routes.PAGES, key=lambda page: len(page.pattern.converters)),  # or `details` would be taken for a month
    path("console/", include((routes.CONSOLE, "console"))),
    re_path(r"^signup/?$", sign_up_link),
    re_path(r"^login/?$", RedirectView.as_view(pattern_name="account_login", query_string=True)),
]
