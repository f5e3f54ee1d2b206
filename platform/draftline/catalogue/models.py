"""The catalogue's tables. They have the app label `fleet`, so their migrations are in `fleet/migrations`."""

from collections.abc import Sequence
from datetime import datetime

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower
from django.utils import timezone

from draftline.accounts.models import ApiKey, Organisation
from draftline.fleet.models import Pool, validate_name
from draftline.protocol.types import GENERATION
from draftline_billing.prices import Price

PRICE_FIELDS = ("input_price_nanos", "cached_input_price_nanos", "output_price_nanos", "discount_percent")
DEFAULT_DISCOUNT_PERCENT = 50


class Priced(models.Model):
    """The three prices of a model or a price change, in nano-dollars for a million tokens, and its discount."""

    input_price_nanos = models.PositiveBigIntegerField()
    cached_input_price_nanos = models.PositiveBigIntegerField(null=True, blank=True)  # None: as other input
    output_price_nanos = models.PositiveBigIntegerField()
    discount_percent = models.PositiveSmallIntegerField(
        default=DEFAULT_DISCOUNT_PERCENT, db_default=DEFAULT_DISCOUNT_PERCENT, validators=[MaxValueValidator(100)]
    )

    class Meta:
        abstract = True

    @property
    def price(self) -> Price:
        cached_nanos = (
            self.input_price_nanos if self.cached_input_price_nanos is None else self.cached_input_price_nanos
        )
        return Price(self.input_price_nanos, cached_nanos, self.output_price_nanos)

    @property
    def discounted_price(self) -> Price:
        """What batch lines and flex requests pay."""
        return self.price.less(self.discount_percent)

    def clean(self) -> None:
        # Holds are taken before the worker says how much of a prompt it had cached.
        if self.price.cached_input_nanos > self.input_price_nanos:
            raise ValidationError({"cached_input_price_nanos": "It cannot be more than the input price."})


class Model(Priced):
    """A model on offer."""

    name = models.CharField(max_length=100, validators=[validate_name])
    pools = models.ManyToManyField(Pool, related_name="offered_models")
    context_length = models.PositiveIntegerField(validators=[MinValueValidator(2)])
    # What staff set. `draftline up` publishes this or its worker's, whichever is less, and with none its worker's.
    chosen_context_length = models.PositiveIntegerField(null=True, blank=True, editable=False)
    enabled = models.BooleanField(default=True)
    is_private = models.BooleanField(default=False, db_default=False)  # only `private_to` see it and use it
    private_to = models.ManyToManyField(Organisation, blank=True, related_name="private_models")
    retires_at = models.DateTimeField(null=True, blank=True)
    successor = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    # Set for showing it, by `listing.with_aliases_and_prices`.
    alias_names: Sequence[str] = ()
    coming_prices: Sequence["PriceChange"] = ()
    # Set for one organisation, by `listing.for_caller`. Its prices are then that organisation's.
    list_price: Price | None = None
    contract: "Contract | None" = None
    is_rented = False

    class Meta:
        app_label = "fleet"
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="model_name_in_any_case", violation_error_message="That model already exists."
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def kind(self) -> str | None:
        """That of its pools, or None while it has none."""
        return next((pool.kind for pool in self.pools.all()), None) if self.pk else None

    @property
    def generates(self) -> bool:
        return self.kind in (GENERATION, None)

    @property
    def has_retired(self) -> bool:
        return self.retires_at is not None and self.retires_at <= timezone.now()


class PriceChange(Priced):
    """A model's prices from one moment on, past or scheduled."""

    model = models.ForeignKey(Model, models.CASCADE, related_name="price_changes")
    starts_at = models.DateTimeField()
    is_applied = models.BooleanField(default=False)  # the model's row has had it
    is_announced = models.BooleanField(default=False)  # it has started, and all who had used the model were told

    class Meta:
        app_label = "fleet"
        constraints = [models.UniqueConstraint(fields=["model", "starts_at"], name="one_price_a_moment")]

    def __str__(self) -> str:
        return f"The price change of {self.starts_at:%Y-%m-%d %H:%M}"


class Contract(models.Model):
    """An organisation's discount or own prices, for a time. One for a model comes before one for every model."""

    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="contracts")
    model = models.ForeignKey(Model, models.CASCADE, null=True, blank=True, related_name="+")  # None: every model
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True, blank=True)
    percent_off = models.PositiveSmallIntegerField(null=True, blank=True)  # None: it has its own prices
    input_price_nanos = models.PositiveBigIntegerField(null=True, blank=True)
    cached_input_price_nanos = models.PositiveBigIntegerField(null=True, blank=True)  # None: as other input
    output_price_nanos = models.PositiveBigIntegerField(null=True, blank=True)

    class Meta:
        app_label = "fleet"

    def __str__(self) -> str:
        return f"contract {self.pk}"

    @property
    def own_price(self) -> Price | None:
        if self.input_price_nanos is None:
            return None
        cached_nanos = (
            self.input_price_nanos if self.cached_input_price_nanos is None else self.cached_input_price_nanos
        )
        return Price(self.input_price_nanos, cached_nanos, self.output_price_nanos or 0)

    @property
    def has_ended(self) -> bool:
        return self.ends_at is not None and self.ends_at <= timezone.now()

    def price_for(self, list_price: Price) -> Price:
        return self.own_price or list_price.less(self.percent_off or 0)

    def covers(self, moment: datetime) -> bool:
        return self.starts_at <= moment and (self.ends_at is None or moment < self.ends_at)


class EmbeddedPool(models.Model):
    """A pool that `draftline up` has started. It outlives the pool, so that what staff remove is not offered again."""

    name = models.CharField(max_length=100, unique=True)

    class Meta:
        app_label = "fleet"

    def __str__(self) -> str:
        return self.name


class Alias(models.Model):
    """Another name for a model, or for another alias."""

    name = models.CharField(max_length=100, validators=[validate_name])
    model = models.ForeignKey(Model, models.CASCADE, null=True, blank=True, related_name="+")
    via = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="+")

    class Meta:
        app_label = "fleet"
        verbose_name_plural = "aliases"
        constraints = [models.UniqueConstraint(Lower("name"), name="alias_name_in_any_case")]

    def __str__(self) -> str:
        return self.name

    @property
    def target(self) -> "Model | Alias | None":
        return self.model or self.via


class Pin(models.Model):
    """A pin: an organisation's requests, or one key's, go only to its pinned pools for the models that those serve."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="pins")
    organisation = models.ForeignKey(Organisation, models.CASCADE, related_name="pins")
    key = models.ForeignKey(ApiKey, models.CASCADE, null=True, blank=True, related_name="pins")

    class Meta:
        app_label = "fleet"
        constraints = [
            models.UniqueConstraint(fields=["pool", "key"], name="one_pin_a_key"),
            models.UniqueConstraint(
                fields=["pool", "organisation"], condition=Q(key=None), name="one_pin_an_organisation"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.key or self.organisation} to {self.pool}"


class Declaration(models.Model):
    """What the Helm chart last declared for a pool or a model. It is kept if staff remove that."""

    subject = models.CharField(max_length=110, unique=True)  # as in "pool qwen"
    model = models.ForeignKey(Model, models.SET_NULL, null=True, blank=True, related_name="+")  # it can be renamed
    values = models.JSONField()

    class Meta:
        app_label = "fleet"

    def __str__(self) -> str:
        return self.subject
