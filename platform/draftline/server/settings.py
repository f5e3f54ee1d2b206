"""Settings come from the environment alone. docs/running/settings.md lists the variables."""

import warnings

from draftline.core import data_dir, environment
from draftline.server import production

PRODUCTION = environment.one_of("DRAFTLINE_ENV", "local", "production") == "production"
if PRODUCTION:
    production.refuse_if_unsafe()

DATA_DIR = data_dir.path()
SECRET_KEY = environment.text("DRAFTLINE_SECRET_KEY")  # with none, `startup` gives it the data folder's
DEBUG = False

# The address

_public = environment.url("DRAFTLINE_PUBLIC_URL", "https", "http")
PUBLIC_URL = f"{_public.scheme}://{_public.netloc}" if _public else ""
# With no public address no mail is sent, so a forged Host header can mislead only its sender.
ALLOWED_HOSTS = (
    [_public.hostname, "localhost", "127.0.0.1", "[::1]", *environment.words("DRAFTLINE_ALLOWED_HOSTS")]
    if _public
    else ["*"]
)
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if _public else []
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = PUBLIC_URL.startswith("https:")
# Over plain http a browser ignores this header, and logs an error for it on every page.
SECURE_CROSS_ORIGIN_OPENER_POLICY = "same-origin" if SESSION_COOKIE_SECURE else None
SESSION_COOKIE_NAME = "draftline_session"
TRUSTED_PROXIES = environment.networks("DRAFTLINE_TRUSTED_PROXIES")
if PRODUCTION:
    SECURE_SSL_REDIRECT = True
    SECURE_SSL_HOST = PUBLIC_URL.removeprefix("https://")
    # Workers join over plain http on the private network. And a key that came in the clear is past saving.
    SECURE_REDIRECT_EXEMPT = [r"^(api/)?v1/"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SILENCED_SYSTEM_CHECKS = [
        "security.W005",  # HSTS for subdomains would bind hosts that are not ours
        "security.W021",  # preloading needs that too, and takes months to undo: it is for the domain's owner to choose
    ]

# Stores

DATABASES = {"default": environment.database(DATA_DIR)}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
REDIS_URL = environment.redis_url()
# It holds sign-in rate limits and used form tokens. In SQL, they are shared by all processes and outlive Redis.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "draftline_cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

# Receipts, and the roll-ups by minute and hour, are deleted after this long. The ledger and daily roll-ups are kept.
RETENTION_DAYS = environment.whole_number("DRAFTLINE_RETENTION_DAYS", 400, least=2, most=36_500)

# Workers

WORKER_API_KEY = environment.text("DRAFTLINE_WORKER_API_KEY")
EMBEDDED_WORKER_URL = environment.text("DRAFTLINE_EMBEDDED_WORKER_URL")  # set by `draftline up`

# Mail

_smtp = environment.smtp()
MAIL_ENABLED = bool(_smtp)
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
DEFAULT_FROM_EMAIL = environment.text("DRAFTLINE_MAIL_FROM", f"noreply@{_public.hostname if _public else 'localhost'}")
globals().update(_smtp)
# Beside the large providers, these are not held to a campaign's cap for each domain.
PUBLIC_MAIL_DOMAINS = [domain.lower() for domain in environment.words("DRAFTLINE_PUBLIC_MAIL_DOMAINS")]

# Payments. docs/running/payments.md says how to set them up.

STRIPE_SECRET_KEY, STRIPE_WEBHOOK_SECRETS = environment.stripe_keys()
_stripe = environment.url("DRAFTLINE_STRIPE_API_URL", "https", "http")
STRIPE_API_URL = _stripe.geturl().rstrip("/") if _stripe else ""
STRIPE_TAX = environment.switch("DRAFTLINE_STRIPE_TAX")
STRIPE_INVOICES = environment.switch("DRAFTLINE_STRIPE_INVOICES")
# Stripe takes eight digits of cents, and tax must fit too.
TOP_UP_MIN_USD = environment.whole_number("DRAFTLINE_TOP_UP_MIN_USD", 5, least=1, most=500_000)
TOP_UP_MAX_USD = environment.whole_number("DRAFTLINE_TOP_UP_MAX_USD", 1000, least=TOP_UP_MIN_USD, most=500_000)

# Django

INSTALLED_APPS = [
    "draftline_web",  # first, so that its templates replace those of allauth and the admin
    "draftline.accounts",
    "draftline.catalogue",
    "draftline.fleet",
    "draftline.fleet.drafters",
    "draftline.outbox",
    "draftline.payments",
    "draftline.site",
    "draftline.statements",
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
                "draftline_web.pages.payments.context",
            ]
        },
    }
]
TIME_ZONE = "UTC"
USE_TZ = True
LANGUAGE_CODE = "en"
USE_I18N = False  # the site is in English, so no page need look up a translation

# Static files are served from the packages themselves, so there is no collecting step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
warnings.filterwarnings("ignore", message="StreamingHttpResponse must consume synchronous iterators")

# Monitoring

METRICS_TOKEN = environment.text("DRAFTLINE_METRICS_TOKEN")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"class": "draftline.core.logs.JsonFormatter"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},  # a client's 4xx is the client's business
        "draftline": {"level": environment.one_of("DRAFTLINE_LOG_LEVEL", "info", "debug", "warning", "error").upper()},
    },
}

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
ACCOUNT_EMAIL_VERIFICATION = "mandatory" if MAIL_ENABLED else "none"
ACCOUNT_SIGNUP_FORM_CLASS = "draftline.sign_in.form.AcceptingForm"
ACCOUNT_LOGIN_ON_EMAIL_CONFIRMATION = True
ACCOUNT_LOGIN_ON_PASSWORD_RESET = True
ACCOUNT_EMAIL_NOTIFICATIONS = True  # of a changed password, address, second factor or provider
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public.scheme if _public else "http"
MFA_ADAPTER = "draftline.sign_in.adapters.SecondFactorAdapter"
MFA_TOTP_TOLERANCE = 1  # a code that was read just before it changed
MFA_ALLOW_UNVERIFIED_EMAIL = not MAIL_ENABLED
SOCIALACCOUNT_ADAPTER = "draftline.sign_in.adapters.SocialAdapter"
SOCIALACCOUNT_PROVIDERS = environment.sign_in_providers("github", "google")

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
    "EXCEPTION_HANDLER": "draftline.core.rest.json.handle_error",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Draftline",
    "VERSION": "1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
}
