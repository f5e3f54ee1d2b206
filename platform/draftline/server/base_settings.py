"""The settings that are the same on every site. They are enough to load the apps, as `admin --help` does."""

import warnings

INSTALLED_APPS = [
    "draftline_web",  # first, so that its templates replace those of allauth and the admin
    "draftline.accounts",
    "draftline.batches",
    "draftline.catalogue",
    "draftline.files",
    "draftline.fleet",
    "draftline.fleet.drafters",
    "draftline.outbox",
    "draftline.payments",
    "draftline.site",
    "draftline.sso",
    "draftline.statements",
    "draftline.stored_responses",
    "draftline.tuning",
    "draftline.usage",
    "draftline_billing",
    "draftline_billing.payments",
    "django.contrib.admin.apps.SimpleAdminConfig",  # `urls.py` discovers its pages, which commands do not need
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.github",
    "allauth.socialaccount.providers.google",
    "rest_framework",
    "drf_spectacular",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "draftline_web.middleware.ContentSecurityPolicy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "draftline_web.middleware.SingleSignOn",
    "draftline_web.middleware.SayWhenMailIsOff",
    "draftline_web.middleware.ExplainRefusals",
]
ROOT_URLCONF = "draftline.server.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "draftline_web.context.site",
            ]
        },
    }
]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_TZ = True
LANGUAGE_CODE = "en"
USE_I18N = False  # the site is in English, so no page need look up a translation

# Static files are served from the packages themselves, so there is no collecting step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume synchronous iterators")

FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "draftline.files.uploading.ToNamelessFile",
]

# Accounts

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "/"
ACCOUNT_ADAPTER = "draftline.sign_in.adapters.AccountAdapter"
ACCOUNT_USER_MODEL_USERNAME_FIELD = None
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_SIGNUP_FORM_CLASS = "draftline.sign_in.form.AcceptingForm"
ACCOUNT_LOGIN_ON_EMAIL_CONFIRMATION = True
ACCOUNT_LOGIN_ON_PASSWORD_RESET = True
ACCOUNT_EMAIL_NOTIFICATIONS = True  # of a changed password, address, second factor or provider
ACCOUNT_SESSION_REMEMBER = True
MFA_ADAPTER = "draftline.sign_in.adapters.SecondFactorAdapter"
MFA_TOTP_TOLERANCE = 1  # a code that was read just before it changed
SOCIALACCOUNT_ADAPTER = "draftline.sign_in.adapters.SocialAdapter"

# The REST routes

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "draftline.accounts.permissions.WithToken",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
    "DEFAULT_PARSER_CLASSES": ["draftline.core.rest.json.Parser"],
    "DEFAULT_RENDERER_CLASSES": ["draftline.core.rest.json.Renderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "draftline.core.rest.json.AlwaysJson",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "draftline.core.rest.errors.handle_error",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Draftline",
    "VERSION": "1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
}
