"""The settings that come from the environment. docs/running/settings.md lists the variables."""

from draftline.core import data_dir, environment
from draftline.server import production
from draftline.server.base_settings import *  # noqa: F403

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
STORED_RESPONSES_MIB = environment.whole_number("DRAFTLINE_STORED_RESPONSES_MIB", 256, least=1, most=1 << 20)
FILES_MIB = environment.whole_number("DRAFTLINE_FILES_MIB", 2048, least=1, most=1 << 24)
_shared_storage = environment.file_storage()
FILES_ON = bool(_shared_storage) or not PRODUCTION  # there, each container has a data folder of its own
STORAGES = {
    "default": _shared_storage or environment.folder_storage(DATA_DIR / "files"),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

# Workers

WORKER_API_KEY = environment.text("DRAFTLINE_WORKER_API_KEY")
EMBEDDED_WORKER_URLS = environment.words("DRAFTLINE_EMBEDDED_WORKER_URLS")  # set by `draftline up`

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

ACCOUNT_EMAIL_VERIFICATION = "mandatory" if MAIL_ENABLED else "none"
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _public.scheme if _public else "http"
MFA_ALLOW_UNVERIFIED_EMAIL = not MAIL_ENABLED
SOCIALACCOUNT_PROVIDERS = environment.sign_in_providers("github", "google")

# Single sign-on

SSO_PRIVATE_ISSUERS = environment.issuers("DRAFTLINE_SSO_PRIVATE_ISSUERS")
SSO_NAME_SERVER = environment.name_server("DRAFTLINE_SSO_NAME_SERVER")
STAFF_SSO = environment.staff_provider()
STAFF_SSO_REQUIRED = environment.switch("DRAFTLINE_STAFF_SSO_REQUIRED")
