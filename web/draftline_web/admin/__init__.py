"""Django's admin: a read-only browser of records, for staff."""

from allauth.account.admin import EmailAddress
from allauth.account.decorators import secure_admin_login
from allauth.mfa.admin import Authenticator
from allauth.socialaccount.admin import SocialAccount, SocialApp, SocialToken
from django.contrib import admin
from django.views.generic import RedirectView

from draftline_web.admin import accounts, fleet, money  # noqa: F401 - importing one registers its models

admin.site.site_header = admin.site.site_title = "Draftline admin"
admin.site.index_title = "Records. Change them in the console."
# The admin's own form would be a way round allauth's rate limits and verification.
admin.site.login = secure_admin_login(admin.site.login)  # type: ignore[method-assign]
admin.site.password_change = RedirectView.as_view(pattern_name="account_change_password")  # type: ignore[method-assign, assignment]
# Ways to sign in hold secrets.
admin.site.unregister([EmailAddress, Authenticator, SocialAccount, SocialApp, SocialToken])
