"""How a staff action is described: its permission, its fields and its rule.

An action is declared beside its rule. The console's form, the management API's shape and the command line's options are
all made from that declaration.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, auto
from typing import Any, Self

from draftline.core.errors import DraftlineError
from draftline_billing.money import parse_usd

MAX_INTEGER = 2**31 - 1  # what a column holds on PostgreSQL
SUPERUSER = "superuser"  # nobody can be given this permission, so only a superuser has it


class Kind(Enum):
    """A field's type, from which each view chooses its widget, JSON type or option."""

    TEXT = auto()
    LINES = auto()
    WHOLE = auto()
    NUMBER = auto()
    USD = auto()  # its value is in nano-dollars
    SWITCH = auto()
    MOMENT = auto()
    FIRST_DAY = auto()  # a moment, for which a page asks as the start of a day
    LAST_DAY = auto()  # the same, as the end of a day
    WORDS = auto()
    SAMPLING = auto()  # sampling parameters, by name
    RECORD = auto()
    RECORDS = auto()


@dataclass(frozen=True, slots=True)
class Field:
    """One input of a staff action."""

    name: str  # the rule's keyword
    kind: Kind
    label: str
    help: str = ""
    _: KW_ONLY
    required: bool = False  # it cannot be left out
    clearable: bool = False  # it can be empty: "" for text, and otherwise None
    least: int = 0
    most: int = MAX_INTEGER  # of text, its length
    suggested: object = None  # what a page offers at first
    find: Callable[[str], object] | None = None  # gives a record by its name
    table: str = ""  # the model whose records a page lists, if they are few
    api_name: str = ""
    flag: str = ""
    clear_flag: str = ""  # the command line's option that empties it
    section: str = ""

    @property
    def key(self) -> str:
        """Its name in JSON."""
        return self.api_name or self.name.removesuffix("_nanos")

    @property
    def option(self) -> str:
        return self.flag or f"--{self.key.replace('_', '-')}"

    def parse(self, typed: str) -> Any:
        """Parse the field's value from text. A record stays a name, until `resolve`."""
        words = [word.strip() for word in typed.split(",") if word.strip()]
        match self.kind:
            case Kind.USD | Kind.RECORD if self.clearable and not typed:
                return None
            case Kind.USD:
                return parse_usd(typed, allow_zero=not self.least)
            case Kind.WHOLE:
                return int(typed)
            case Kind.WORDS | Kind.RECORDS:
                return words
            case Kind.SAMPLING:
                return dict(map(_sampling_parameter, words))
        return typed

    def resolve(self, value: Any) -> Any:
        """The value with records in place of their names."""
        if self.find and isinstance(value, list):
            return list(map(self.resolve, value))
        try:
            return self.find(value) if self.find and isinstance(value, str) else value
        except DraftlineError as refusal:
            refusal.param = self.key
            raise


@dataclass(frozen=True, slots=True)
class Action:
    """Something that staff can do."""

    name: str  # of its shape in the API's schema
    permission: str
    rule: Callable[..., Any]  # takes the subject, if any, then `actor` and the fields that are given
    fields: tuple[Field, ...]

    def run(self, actor: object, *subject: object, **given: Any) -> Any:
        return self.rule(*subject, actor=actor, **self.resolve(given))

    def resolve(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**given, **{each.name: each.resolve(given[each.name]) for each in self.fields if each.name in given}}

    def only(self, *names: str) -> Self:
        by_name = {each.name: each for each in self.fields}
        return replace(self, fields=tuple(by_name[name] for name in names))

    def plus(self, *fields: Field) -> Self:
        """The action with more fields in front, for a view that also asks for the subject."""
        return replace(self, fields=(*fields, *self.fields))

    def without(self, *names: str) -> Self:
        return replace(self, fields=tuple(each for each in self.fields if each.name not in names))


def requiring(fields: tuple[Field, ...], *names: str) -> tuple[Field, ...]:
    return tuple(replace(each, required=True) if each.name in names else each for each in fields)


def _sampling_parameter(typed: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in typed.partition("="))
    try:
        return name, int(value) if name == "top_k" else float(value)
    except ValueError:
        raise DraftlineError(f"{typed!r} is not a setting and its value. Write it as in temperature=0.6.") from None
