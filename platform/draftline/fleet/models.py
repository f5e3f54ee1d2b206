from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from draftline.fleet.addresses import validate_address
from draftline_billing.prices import Price

_validate_name = RegexValidator(
    r"\A[A-Za-z0-9][A-Za-z0-9._:/-]*\Z", "A name holds only letters, digits and the marks . _ : / -"
)


class Pool(models.Model):
    """A set of like workers."""

    name = models.CharField(max_length=100, unique=True, validators=[_validate_name])
    served_model = models.CharField(
        max_length=200, blank=True, help_text="The model's name on these workers, if it differs from its name here."
    )

    def __str__(self) -> str:
        return self.name


class Model(models.Model):
    """A model on offer. Prices are nano-dollars for a million tokens."""

    name = models.CharField(max_length=100, validators=[_validate_name])
    pools = models.ManyToManyField(Pool, related_name="offered_models")
    context_length = models.PositiveIntegerField(validators=[MinValueValidator(2)])
    input_price_nanos = models.PositiveBigIntegerField()
    cached_input_price_nanos = models.PositiveBigIntegerField(null=True, blank=True)  # None: as other input
    output_price_nanos = models.PositiveBigIntegerField()
    enabled = models.BooleanField(default=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                Lower("name"), name="model_name_in_any_case", violation_error_message="That model already exists."
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def price(self) -> Price:
        cached_nanos = (
            self.input_price_nanos if self.cached_input_price_nanos is None else self.cached_input_price_nanos
        )
        return Price(self.input_price_nanos, cached_nanos, self.output_price_nanos)

    def clean(self) -> None:
        # Holds are taken before the worker says how much of a prompt it had cached.
        if (
            None not in (self.cached_input_price_nanos, self.input_price_nanos)
            and self.price.cached_input_nanos > self.input_price_nanos
        ):
            raise ValidationError({"cached_input_price_nanos": "It cannot be more than the input price."})


class Worker(models.Model):
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="workers")
    url = models.CharField("address", max_length=200, unique=True, validators=[validate_address])
    max_concurrency = models.PositiveIntegerField(default=0, help_text="Requests at once. 0 means no limit.")
    enabled = models.BooleanField(default=True)
    embedded = models.BooleanField(default=False, editable=False)  # started by `draftline up`
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["embedded"], condition=Q(embedded=True), name="one_embedded_worker")
        ]

    def __str__(self) -> str:
        return self.url
