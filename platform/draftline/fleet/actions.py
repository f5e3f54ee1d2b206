"""Staff's actions on models, pools and workers."""

from dataclasses import replace
from functools import partial

from draftline.accounts.actions import FIND_ORGANISATION
from draftline.core.staff_actions import Action, Field, Kind, requiring

_Pool = partial(Field, find="draftline.fleet.offers.find_pool", table="fleet.Pool")
_PRICE = "USD for a million tokens."
_CACHED = "USD for a million tokens that a worker had cached. Empty: the input price."
PRICES = (
    Field("input_price_nanos", Kind.USD, "Input price", _PRICE),
    Field("cached_input_price_nanos", Kind.USD, "Cached price", _CACHED, clearable=True),
    Field("output_price_nanos", Kind.USD, "Output price", _PRICE),
)
_MODEL = (
    Field("name", Kind.TEXT, "Name", most=100),
    *PRICES,
    Field("context_length", Kind.WHOLE, "Context length", "In tokens.", least=2),
    _Pool("pools", Kind.RECORDS, "Pools", "The whole list of those that serve it."),
    Field("enabled", Kind.SWITCH, "Published", "Callers can see it and use it."),
    Field(
        "private_to",
        Kind.RECORDS,
        "Its organisations",
        "Only these see it and use it. Give slugs or members' addresses.",
        clearable=True,
        find=FIND_ORGANISATION,
        clear_flag="--public",
    ),
    Field("retires_at", Kind.MOMENT, "Retires (UTC)", "Its users are mailed now.", clearable=True, flag="--retire-at"),
    Field(
        "successor",
        Kind.RECORD,
        "Successor",
        "Its 404 names this model, once it has retired.",
        clearable=True,
        find="draftline.fleet.offers.find_model",
        table="fleet.Model",
    ),
)
CHANGE_MODEL = Action("OfferChanges", "fleet.change_model", "draftline.fleet.offers.save_model", _MODEL)
NEEDED_OF_A_MODEL = ("input_price_nanos", "output_price_nanos", "context_length")
ADD_MODEL = Action(
    "NewOffer", "fleet.add_model", CHANGE_MODEL.rule, requiring(_MODEL, "name", "pools", *NEEDED_OF_A_MODEL)
)
SCHEDULE_PRICES = Action(
    "NewPrices",
    "fleet.change_model",
    "draftline.fleet.price_changes.schedule",
    (*PRICES, Field("starts_at", Kind.MOMENT, "From (UTC)", "A moment to come.", required=True)),
)
SET_ALIAS = Action(
    "AliasTarget",
    "fleet.change_model",
    "draftline.fleet.aliases.point",
    (
        Field("name", Kind.TEXT, "Alias", "One that exists is moved.", required=True, most=100),
        Field("target", Kind.TEXT, "Stands for", "A model, or another alias.", required=True, most=100),
    ),
)

_Served = partial(Field, clearable=True, section="What its workers serve")
_Routing = partial(Field, section="Routing")
_Scaling = partial(Field, section="Scaling and cost")
_POOL = (
    Field("name", Kind.TEXT, "Name", "Such as qwen-h100. It cannot be changed later.", most=100),
    _Served("served_model", Kind.TEXT, "Served model", "The model's name on its workers. Others are refused."),
    _Served("quantization", Kind.TEXT, "Quantization", "How the weights are stored, as in fp8."),
    _Served("drafter", Kind.TEXT, "Drafter", "Its name, as /v1/models shows it."),
    _Served(
        "default_parameters",
        Kind.SAMPLING,
        "Default parameters",
        "Published, and sent when a request gives none, such as temperature=0.6,top_k=20.",
        flag="--defaults",
    ),
    _Served(
        "supported_parameters",
        Kind.WORDS,
        "Supported parameters",
        "What its workers honour. Any other is refused. Empty: all that vLLM does.",
        flag="--parameters",
    ),
    _Served("thinking_switch", Kind.TEXT, "Thinking switch", "The chat template's variable. Empty: it has none."),
    _Served("reasoning_efforts", Kind.WORDS, "Reasoning efforts", "The levels that the chat template takes."),
    _Routing("weight", Kind.WHOLE, "Weight", "Its share of a model's new conversations. With 0 it serves only pins."),
    _Routing("is_fallback", Kind.SWITCH, "Fallback", "It takes only what other pools cannot.", api_name="fallback"),
    _Routing(
        "dedicated_to",
        Kind.RECORD,
        "Dedicated to",
        "The one organisation that can use it. Empty: it is shared.",
        clearable=True,
        find=FIND_ORGANISATION,
        flag="--dedicate-to",
        clear_flag="--shared",
    ),
    _Routing(
        "share_cache",
        Kind.SWITCH,
        "Share the prompt cache",
        "Take servers that ignore cache_salt. Organisations can then detect each other's prompts.",
    ),
    _Pool(
        "twin",
        Kind.RECORD,
        "Twin",
        "A pool with the same model and no drafter. It takes the requests that switch speculation off.",
        clearable=True,
        section="Routing",
    ),
    _Routing("paid_weight", Kind.WHOLE, "Paid weight", "A paying organisation's turns in the queue, for each other's."),
    _Routing(
        "kept_for_paid_percent",
        Kind.WHOLE,
        "Kept for paid (%)",
        "The share of its slots, rounded down, that only paying organisations fill.",
        flag="--kept-for-paid",
    ),
    _Routing("silence_seconds", Kind.WHOLE, "Silence (s)", "A request fails if a worker sends nothing for this long."),
    _Scaling("min_workers", Kind.WHOLE, "Fewest workers", "The fewest that it wants."),
    _Scaling("max_workers", Kind.WHOLE, "Most workers", "With 0, nothing scales this pool."),
    _Scaling(
        "target_load_percent",
        Kind.WHOLE,
        "Target load (%)",
        "The share of its slots that running and queued requests should fill.",
        flag="--target-load",
    ),
    _Scaling("worker_concurrency", Kind.WHOLE, "Slots a worker", "For scaling, while no worker says how many it has."),
    _Scaling("gpus_per_worker", Kind.WHOLE, "GPUs a worker", "For the cost of a worker that does not say."),
    _Scaling("gpu_hour_cost_nanos", Kind.USD, "Cost of a GPU-hour (USD)", "For its margin.", suggested=0),
)
CHANGE_POOL = Action("PoolChanges", "fleet.change_pool", "draftline.fleet.offers.describe_pool", _POOL)
POOL_SETTINGS = replace(CHANGE_POOL.without("name"), name="PoolSettings")
ADD_POOL = Action("NewPool", "fleet.add_pool", "draftline.fleet.pools.add", requiring(_POOL, "name"))

POOL_BY_NAME = _Pool("pool", Kind.RECORD, "Pool", required=True)
_CONCURRENCY = Field("max_concurrency", Kind.WHOLE, "Requests at once", "0 means no limit.", suggested=0)
ADD_WORKER = Action(
    "NewWorker",
    "fleet.add_worker",
    "draftline.fleet.adding.add_to_pool",
    (
        Field("url", Kind.TEXT, "Address", "As in http://host:8001.", required=True, most=200),
        POOL_BY_NAME,
        _CONCURRENCY,
    ),
)
CHANGE_WORKER = Action(
    "WorkerChanges",
    "fleet.change_worker",
    "draftline.fleet.offers.change_worker",
    (replace(_CONCURRENCY, required=True),),
)
ADD_PIN = Action(
    "NewPin",
    "fleet.add_pin",
    "draftline.fleet.pins.add_by_key_id",
    (
        POOL_BY_NAME,
        Field(
            "key", Kind.WHOLE, "Key", "The id of one of its keys. Empty: all of them.", clearable=True, most=2**63 - 1
        ),
    ),
)
