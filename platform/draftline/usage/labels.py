"""The `user` and tag values that usage is grouped by. They are the client's own, so their number is bounded."""

from collections.abc import Collection, Mapping
from datetime import date
from hashlib import sha256

from draftline.core.request_ids import without_secrets
from draftline.core.text import storable
from draftline.usage.models import Labels

TAG_HEADER = "x-draftline-tag"
OTHER = "other"
LONGEST = {"user": 128, "tag": 64}
MOST_A_MONTH = {"user": 1000, "tag": 200}
MAX_USER_CHARACTERS = 512


def stored_user(user: str) -> str:
    """A `user` as receipts hold it. One that is too long ends in a hash of the whole, so that no two become one."""
    if len(user := without_secrets(user)) > MAX_USER_CHARACTERS:
        ending = f"…{sha256(user.encode(errors='replace')).hexdigest()[:32]}"
        user = user[: MAX_USER_CHARACTERS - len(ending)] + ending
    return storable(user)


def tag_in(header: str) -> str:
    tag = _text_of(header)
    return tag if len(tag) <= LONGEST["tag"] and tag.isprintable() else OTHER


def client_request_id(headers: Mapping[str, str]) -> str:
    """The client's own id for a request, under OpenAI's name for it or the one that proxies use."""
    header = headers.get("x-client-request-id") or headers.get("x-request-id")
    return stored_user(_text_of(header)) if header else ""


def _text_of(header: str) -> str:
    """A header's value, which clients send as UTF-8 and servers read as Latin-1."""
    return without_secrets(header.encode("latin-1", "replace").decode(errors="replace").strip())


class LabelLimiter:
    """Bounds the users and tags of an organisation's month: the first keep their names, and the rest are `other`."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, date], dict[str, set[str]]] = {}
        self._grown: set[tuple[int, date]] = set()

    def load(self, owners: Collection[tuple[int, date]]) -> None:
        """Read the names of these organisations' months, in one statement."""
        rows = Labels.objects.filter(organisation__in={pk for pk, _ in owners}, month__in={it for _, it in owners})
        stored = {(row.organisation_id, row.month): row.values for row in rows}
        for owner in owners:
            self._known[owner] = {kind: set(stored.get(owner, {}).get(kind, ())) for kind in LONGEST}

    def label_for(self, organisation_id: int, month: date, kind: str, value: str) -> str:
        if not value or value == OTHER:
            return value
        if (organisation_id, month) not in self._known:
            self.load([(organisation_id, month)])
        if value not in (known := self._known[organisation_id, month][kind]):
            if len(value) > LONGEST[kind] or len(known) >= MOST_A_MONTH[kind]:
                return OTHER
            known.add(value)
            self._grown.add((organisation_id, month))
        return value

    def save(self) -> None:
        """Store the names that were added. Call it only under the roll-ups' lock."""
        rows = []
        for organisation_id, month in self._grown:
            values = {kind: sorted(known) for kind, known in self._known[organisation_id, month].items()}
            rows.append(Labels(organisation_id=organisation_id, month=month, values=values))
        unique = ["organisation", "month"]
        Labels.objects.bulk_create(rows, update_conflicts=True, unique_fields=unique, update_fields=["values"])
