"""Django's admin: a read-only browser of records, for staff."""

from functools import cached_property
from operator import attrgetter
from typing import Any

from allauth.account.admin import EmailAddress
from allauth.account.decorators import secure_admin_login
from allauth.mfa.admin import Authenticator
from allauth.socialaccount.admin import SocialAccount, SocialApp, SocialToken
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth.admin import Group  # type: ignore[attr-defined]  # importing this registers it
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import slugify
from django.views.generic import RedirectView

from draftline.accounts import tiers
from draftline.accounts.models import ApiKey, AuditEvent, Membership, Organisation, Tier, User
from draftline.accounts.rates import Rates
from draftline.batches.models import Batch
from draftline.catalogue.models import Model, Pin
from draftline.files.models import File
from draftline.fleet.drafters.models import DrafterVersion, Rollout, name_of
from draftline.fleet.models import Pool, Worker
from draftline.fleet.pools.pools import POOL_SETTINGS
from draftline.outbox.models import WebhookDelivery, WebhookEndpoint
from draftline.site.models import Acceptance
from draftline.usage import receipts
from draftline.usage.models import Receipt
from draftline_billing.ledger import charges
from draftline_billing.ledger.holds import CHARGE_KEY_PREFIX
from draftline_billing.models import Campaign, Grant, Hold, LedgerEntry, PromoCode
from draftline_billing.money import format_usd
from draftline_billing.payments.models import Event, Payment
from draftline_billing.promos import outcomes

MOST_LISTED = 10_000
_MOST_NAMED = 100

admin.site.site_header = admin.site.site_title = "Draftline admin"
admin.site.index_title = "Records. Change them in the console."
# The admin's own form would be a way round allauth's rate limits and verification.
admin.site.login = secure_admin_login(admin.site.login)  # type: ignore[method-assign]
admin.site.password_change = RedirectView.as_view(pattern_name="account_change_password")  # type: ignore[method-assign, assignment]
# Ways to sign in hold secrets. Groups come back below, read-only.
admin.site.unregister([EmailAddress, Authenticator, SocialAccount, SocialApp, SocialToken, Group])


class _ShortCount(Paginator):  # type: ignore[type-arg]
    """A paginator that counts at most `MOST_LISTED` rows.

    Counting millions would be most of a page's time. Older rows are found by a search or a filter.
    """

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by()[:MOST_LISTED].count())


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """The base of every admin page, which can add, change and delete nothing. Records are changed in the console."""

    sections: dict[str | None, list[Any]] = {}  # in place of `fields`: the same, under headings
    show_full_result_count = False
    paginator = _ShortCount
    ordering = ["-pk"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = [(heading, {"fields": fields}) for heading, fields in self.sections.items()]
        return fieldsets or super().get_fieldsets(request, obj)


def usd(path: str, label: str = "", *, sorts: bool = True) -> Any:
    """A column or a field of nano-dollars, shown in dollars. `wallet.balance` reads `wallet.balance_nanos`."""

    @admin.display(description=label or None, ordering=f"{path.replace('.', '__')}_nanos" if sorts else None)
    def column(row: Any) -> str:
        return format_usd(attrgetter(f"{path}_nanos")(row))

    column.__name__ = path.rpartition(".")[2]  # from which Django makes a label
    return column


def _of_organisation_named(rows: QuerySet[Any], path: str, typed: str) -> QuerySet[Any]:
    if not typed.strip():
        return rows
    named = Organisation.objects.filter(slug__icontains=slugify(typed) or "!").values_list("pk", flat=True)
    return rows.filter(**{f"{path}__in": list(named[:_MOST_NAMED])})


# Accounts


class Memberships(admin.TabularInline):  # type: ignore[type-arg]
    model = Membership
    fields = readonly_fields = ("user", "organisation", "role")
    can_delete = False
    max_num = 0

    def get_queryset(self, request: HttpRequest) -> QuerySet[Membership]:
        return super().get_queryset(request).select_related("user", "organisation")


@admin.register(User)
class UserAdmin(ReadOnlyAdmin):
    list_display = ["email", "is_active", "is_staff", "created_at", "last_login"]
    list_filter = ["is_staff", "is_active"]
    search_fields = ["email"]
    fields = ["email", "is_active", "is_staff", "is_superuser", "groups", "created_at", "last_login"]
    inlines = [Memberships]


@admin.register(Group)
class GroupAdmin(ReadOnlyAdmin):
    fields = ["name", "permissions"]
    search_fields = ["name"]


@admin.register(Organisation)
class OrganisationAdmin(ReadOnlyAdmin):
    totals = [usd("wallet.balance"), usd("wallet.reserved"), usd("wallet.spent")]
    change_form_template = "admin/organisation.html"
    list_display = ["name", "slug", *totals, "created_at"]
    list_select_related = ["wallet"]
    search_fields = ["name", "slug", "memberships__user__email"]
    sections = {
        None: ["name", "slug", "created_at"],
        "Wallet": totals,
        "Rate limits": ["in_force", "pinned_tier", *Rates._fields],
    }
    inlines = [Memberships]

    def in_force(self, organisation: Organisation) -> str:
        rate_limits = tiers.summary_for(organisation)
        return f"{rate_limits.rates} (tier: {rate_limits.tier or 'none'}; paid: {format_usd(rate_limits.paid_nanos)})"


@admin.register(Tier)
class TierAdmin(ReadOnlyAdmin):
    list_display = fields = ("name", "reached", *Rates._fields)

    @admin.display(ordering="from_paid_nanos")
    def reached(self, tier: Tier) -> str:
        return "By hand" if tier.from_paid_nanos is None else f"From {format_usd(tier.from_paid_nanos)} paid"


@admin.register(ApiKey)
class ApiKeyAdmin(ReadOnlyAdmin):
    list_display = ["name", "hint", "organisation", "created_at", "revoked_at"]
    search_fields = ["name", "hint", "organisation__slug"]
    fields = ["name", "hint", "organisation", "created_by", "created_at", "revoked_at", *Rates._fields]


@admin.register(AuditEvent)
class AuditEventAdmin(ReadOnlyAdmin):
    list_display = fields = ("created_at", "actor", "action", "organisation", "details")
    list_select_related = ["organisation"]
    search_fields = ["actor", "action", "organisation__slug"]


@admin.register(Acceptance)
class AcceptanceAdmin(ReadOnlyAdmin):
    list_display = fields = ("user", "policy", "accepted_at")
    search_fields = ["user__email"]


# Batches and webhooks. Staff see no file's content, no line, no secret, and only the host of a URL.


@admin.register(File)
class FileAdmin(ReadOnlyAdmin):
    list_display = fields = ("public_id", "organisation", "purpose", "size", "created_at", "expires_at")
    list_filter = ["purpose"]
    search_fields = ["public_id", "organisation__slug"]


@admin.register(Batch)
class BatchAdmin(ReadOnlyAdmin):
    list_display = ("public_id", "organisation", "model", "status", "total", "completed", "failed", usd("cost"))
    list_filter = ["status"]
    search_fields = ["public_id", "organisation__slug"]
    fields = (
        *(*list_display, "key", "endpoint", "waiting_code", "input_file_id", "output_file_id", "error_file_id"),
        *("created_at", "expires_at", "ended_at"),
    )


@admin.register(WebhookEndpoint)
class WebhookEndpointAdmin(ReadOnlyAdmin):
    list_display = ("host", "organisation", "enabled", "failing_since", "created_at")
    list_filter = ["enabled"]
    search_fields = ["organisation__slug"]
    fields = (*list_display, "event_types", "disabled_for")


@admin.register(WebhookDelivery)
class WebhookDeliveryAdmin(ReadOnlyAdmin):
    list_display = ("event_id", "event_type", "endpoint", "status", "created_at")
    list_filter = ["status"]
    search_fields = ["event_id", "endpoint__organisation__slug"]
    fields = (*list_display, "attempts")


# The catalogue and the fleet


@admin.register(Model)
class OfferedModelAdmin(ReadOnlyAdmin):
    list_display = (
        "name",
        usd("price.input", "input, per million tokens", sorts=False),
        usd("price.cached_input", "cached, per million tokens", sorts=False),
        usd("price.output", "output, per million tokens", sorts=False),
        "discount_percent",
        "context_length",
        "enabled",
    )
    search_fields = ["name"]
    fields = (*list_display, "pools", "is_private", "private_to", "retires_at", "successor")


@admin.register(Pool)
class PoolAdmin(ReadOnlyAdmin):
    cost = usd("gpu_hour_cost", "a GPU-hour")
    list_display = ("name", "served_model", "weight", "min_workers", "max_workers", cost)
    search_fields = ["name"]
    fields = ("name", *(each.name for each in POOL_SETTINGS.without("gpu_hour_cost_nanos").fields), cost)


@admin.register(Worker)
class WorkerAdmin(ReadOnlyAdmin):
    list_display = ("url", "pool", "enabled", "last_seen_at", "problem")
    list_filter = ["pool", "enabled"]
    search_fields = ["url"]
    fields = (*list_display, "max_concurrency", "engine", "gpus", "figures", "drafter", "drafter_problem")


@admin.register(Pin)
class PinAdmin(ReadOnlyAdmin):
    fields = list_display = list_select_related = ("organisation", "pool", "key")
    list_filter = ["pool"]
    search_fields = ["organisation__slug", "organisation__name", "pool__name"]
    ordering = ["organisation__slug"]


@admin.register(DrafterVersion)
class DrafterVersionAdmin(ReadOnlyAdmin):
    list_display = ("pool", "number", "status", "speedup", "private_to", "created_at")
    list_filter = ["pool", "status"]
    list_select_related = ["pool", "private_to"]
    fields = (*list_display, "figures", "checkpoint", "hub_id")

    @admin.display(description="speed-up")
    def speedup(self, version: DrafterVersion) -> str:
        return version.judgement.summary if version.judgement else "-"


@admin.register(Rollout)
class RolloutAdmin(ReadOnlyAdmin):
    list_display = ["started_at", "pool", "drafter", "is_roll_back", "state", "cause"]
    list_filter = ["pool", "state"]
    list_select_related = ["pool", "version__pool"]
    fields = ["pool", "drafter", "is_roll_back", "state", "cause", "turn", "started_at", "ended_at"]

    def drafter(self, rollout: Rollout) -> str:
        return name_of(rollout.version)


# Money


class WalletRowAdmin(ReadOnlyAdmin):
    list_select_related = ["wallet__organisation"]

    @admin.display(ordering="wallet__organisation__slug")
    def organisation(self, row: Grant | Hold | LedgerEntry) -> str:
        return str(getattr(row.wallet, "organisation", row.wallet))


@admin.register(Grant)
class GrantAdmin(WalletRowAdmin):
    list_display = fields = (
        *("id", "created_at", "organisation", "source", "description"),
        *(usd("amount"), usd("remaining"), "expires_at", "revoked_at"),
    )
    list_display_links = ("id", "created_at")
    list_filter = ["source"]
    search_fields = ["wallet__organisation__slug", "description"]


@admin.register(LedgerEntry)
class LedgerEntryAdmin(WalletRowAdmin):
    list_display = ("created_at", "organisation", "kind", usd("amount"), usd("balance_after"))
    list_filter = ["kind"]
    search_fields = ["idempotency_key"]
    search_help_text = "A request's id, an idempotency key, or an organisation's slug."
    fields = (*list_display, "description", "idempotency_key", "grant_shares")

    def get_search_results(self, request: HttpRequest, rows: QuerySet[Any], typed: str) -> tuple[QuerySet[Any], bool]:
        """Search by request id, key or organisation: only what an index can find among millions of rows."""
        request_id = receipts.request_id_in(typed)
        key = CHARGE_KEY_PREFIX + request_id if request_id else typed.strip()
        if ":" in key and key.isprintable():
            return rows.filter(idempotency_key=key), False
        return _of_organisation_named(rows, "wallet__organisation", typed), False


@admin.register(Hold)
class HoldAdmin(WalletRowAdmin):
    list_display = fields = ("id", "organisation", usd("amount"), usd("used"), "created_at", "lease_ends_at", "lapsed")
    search_fields = ["wallet__organisation__slug", "id"]
    ordering = ["-created_at"]


@admin.register(Payment)
class PaymentAdmin(ReadOnlyAdmin):
    amounts = usd("credit"), usd("paid"), usd("refunded")
    list_display = ("created_at", "organisation", "kind", "status", *amounts, "dispute_status")
    list_filter = ["status", "kind", "customer__livemode"]
    list_select_related = ["customer__wallet__organisation"]
    search_fields = ["customer__wallet__organisation__slug", "customer__stripe_id", "intent_id", "session_id"]
    fields = (*list_display, usd("disputed"), "failure", "grant", "customer", "intent_id", "session_id", "check_at")

    @admin.display(ordering="customer__wallet__organisation__slug")
    def organisation(self, payment: Payment) -> str:
        return str(getattr(payment.customer.wallet, "organisation", payment.customer.wallet))


@admin.register(Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = fields = ("received_at", "type", "stripe_id", "payment", "card_setup", "processed_at")
    list_filter = ["type", ("processed_at", admin.EmptyFieldListFilter)]
    list_select_related = ["payment", "card_setup"]
    search_fields = ["stripe_id", "payment__intent_id"]


@admin.register(Receipt)
class ReceiptAdmin(ReadOnlyAdmin):
    list_display = ["settled_at", "organisation", "model", "outcome", "prompt_tokens", "completion_tokens", usd("cost")]
    list_filter = ["outcome"]
    list_select_related = ["organisation"]
    search_fields = ["request_id"]
    search_help_text = "A request's or a response's id, or an organisation's slug."
    sections = {
        None: ["request_id", "response_id", "organisation", "key", "model", "pool", "streamed", "sampling"],
        "Service tier": ["service_tier", "discount_percent", "batch_id", "slot_ms"],
        "Outcome": ["outcome", "finish_reason", "stopped_by", "error_code", "admitted_at", "settled_at"],
        "Charge": [
            *("prompt_tokens", "cached_tokens", "completion_tokens", "estimated"),
            *(usd("cost"), "refunded", usd("written_off")),
        ],
        "Prices, per million tokens": [
            usd("input_price"),
            usd("cached_input_price"),
            usd("output_price"),
            "price_basis",
        ],
        "Speed": ["queue_ms", "first_token_ms", "tokens_per_second"],
        "Speculation": ["speculation_mode", "drafter", "steps", "drafted", "accepted", "acceptance_length"],
    }

    def get_search_results(self, request: HttpRequest, rows: QuerySet[Any], typed: str) -> tuple[QuerySet[Any], bool]:
        """Search by request id or organisation: only what an index can find among millions of rows."""
        if request_id := receipts.request_id_in(typed):
            return rows.filter(request_id=request_id), False
        return _of_organisation_named(rows, "organisation", typed), False

    def refunded(self, receipt: Receipt) -> str:
        return format_usd(receipt.cost_nanos if charges.refunded([receipt.request_id]) else 0)


@admin.register(Campaign)
class CampaignAdmin(ReadOnlyAdmin):
    results = ["redeemed", usd("outcome.spent", sorts=False), "went_on_to_pay"]
    change_form_template = "admin/campaign.html"
    list_display = ["name", usd("amount"), "enabled", *results, "ends_at"]
    list_filter = ["enabled"]
    search_fields = ["name", "=codes__code"]
    sections = {
        None: ["name", "codes_made", "enabled", "created_at"],
        "Results": results,
        "Terms": [usd("amount"), "starts_at", "ends_at", "max_redemptions", "credit_days", "new_organisations_only"],
        "Against farming": ["max_per_network", "max_per_domain", "needs_card", "needs_github"],
    }

    @admin.display(description="codes")
    def codes_made(self, campaign: Campaign) -> str:
        return f"{campaign.codes.count():,} single-use" if campaign.single_use else campaign.codes.get().code

    def went_on_to_pay(self, campaign: Any) -> object:
        return campaign.outcome.went_on_to_pay

    def get_changelist_instance(self, request: HttpRequest) -> ChangeList:
        listing = super().get_changelist_instance(request)
        outcomes.attach(listing.result_list)
        return listing

    def get_object(self, *arguments: Any) -> Campaign | None:
        campaign = super().get_object(*arguments)
        return outcomes.attach([campaign])[0] if campaign else None


@admin.register(PromoCode)
class PromoCodeAdmin(ReadOnlyAdmin):
    list_display = fields = ("code", "campaign", "enabled", "redeemed", "created_at")
    list_filter = ["enabled"]
    search_fields = ["code", "campaign__name"]
