import uuid
from dataclasses import dataclass

from django.test import Client

from draftline.accounts import credentials, organisations
from draftline.accounts.models import ApiKey, Organisation, User
from draftline.catalogue.models import Model
from draftline.core.request_ids import new_request_id
from draftline.credit import adjustments
from draftline.gateway import callers
from draftline.keys import api_keys
from draftline.usage import settling
from draftline_billing.ledger import grants, holds, purchases, wallets
from draftline_billing.ledger.journal import open_journal
from draftline_billing.models import Grant
from draftline_billing.money import parse_usd

PASSWORD = "a long password"


@dataclass
class Person:
    user: User
    organisation: Organisation
    key: ApiKey
    secret: str
    browser: Client  # signed in
    program: Client  # sends the API key

    @property
    def member(self):
        return self.organisation.memberships.get(user=self.user)

    def give(self, usd, **options):
        return adjustments.grant(self.organisation, parse_usd(usd), None, reason="For a test", **options)

    def buy(self, usd):
        """The grant that a paid top-up makes, without Stripe."""
        return grants.add(self.organisation.wallet_id, parse_usd(usd), Grant.Source.PURCHASE, key=uuid.uuid4().hex)[0]

    def balance(self):
        return wallets.read(self.organisation.wallet_id)

    def facts(self, **facts):
        """A request that costs 100 tokens at $1 a million and 50 at $2: 200,000 nano-dollars."""
        request_id = new_request_id()
        return {
            "request_id": request_id,
            "response_id": request_id.replace("req_", "chatcmpl-"),
            "organisation_id": self.organisation.pk,
            "key_id": self.key.pk,
            "model": "tiny",
            "pool": "main",
            "outcome": "completed",
            "prompt_tokens": 100,
            "completion_tokens": 50,
            "input_price_nanos": 10**9,
            "cached_input_price_nanos": 10**9,
            "output_price_nanos": 2 * 10**9,
            **facts,
        }

    def spend(self, **facts):
        """Hold and settle one request through the real functions, without a gateway. Returns its receipt."""
        facts = self.facts(**{"model_id": model_id(facts.get("model", "tiny")), **facts})
        wallet_id = self.organisation.wallet_id
        spender = credentials.spender(facts["key_id"])
        with open_journal([wallet_id], spenders=[spender]) as journal:
            holds.take(
                journal,
                wallet_id,
                facts["request_id"],
                least_nanos=1,
                wanted_nanos=10**15,
                notes=facts,
                spender=spender,
            )
            return settling.settle(journal, [facts])[0]


def model_id(name):
    """0 stands for a model that has been removed."""
    return Model.objects.filter(name=name).values_list("pk", flat=True).first() or 0


def person(email, joins=None, role="developer", **fields):
    """The owner of an organisation of their own, or a member of the one that they join."""
    user = User.objects.create_user(email, PASSWORD, **fields)
    if joins:
        joins.memberships.create(user=user, role=role)
    organisation = organisations.of_user(user)
    key, secret = api_keys.create(organisation, "First key", user)
    browser = Client()
    browser.force_login(user)
    return Person(user, organisation, key, secret, browser, Client(headers={"authorization": f"Bearer {secret}"}))


def caller_of(organisation):
    """What a gateway learns of an organisation from a new key of its own."""
    key, _ = api_keys.create(organisation, f"Key {organisation.keys.count()}", None)
    return callers.load([key.secret_hash])[key.secret_hash]


def has_paid(wallet_id):
    return purchases.paid_grants().filter(wallet=wallet_id).exists()
