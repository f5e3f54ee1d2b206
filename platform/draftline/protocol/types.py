"""The one request type and the one event type that every wire format is turned into and out of."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from draftline_billing.prices import Tokens

Json = dict[str, Any]
Prompt = str | list[int]

# Each sampling setting's least and greatest value.
SAMPLING_RANGES: dict[str, tuple[float, float]] = {
    "temperature": (0, 2),
    "top_p": (0, 1),
    "top_k": (-1, 2**31 - 1),
    "min_p": (0, 1),
    "frequency_penalty": (-2, 2),
    "presence_penalty": (-2, 2),
    "repetition_penalty": (0.01, 10),
}
# The values that leave the model's own probabilities as they are.
NEUTRAL_SAMPLING: dict[str, float] = {
    "temperature": 1,
    "top_p": 1,
    "top_k": -1,
    "min_p": 0,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
}
EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")  # of reasoning, from least to most
# Where drafts come from: the drafter's network, the request's own text, its `prediction`, or text that a schema forces.
PROPOSERS = ("drafter", "copy", "prediction", "grammar")
# What a model does: it writes text, turns a text into a vector, or scores a document against a query.
GENERATION, EMBEDDING, RERANK = KINDS = ("generation", "embedding", "rerank")
LEAST_TEMPERATURE = 1e-5  # anything lower is greedy


def is_neutral(name: str, value: float) -> bool:
    """Whether a value asks for nothing, and so is no reason to refuse a request. Any temperature asks for something."""
    return name != "temperature" and (value == NEUTRAL_SAMPLING.get(name) or (name == "top_k" and value == 0))


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON, unless a model wrote it badly


def call_json(call_id: str, name: str, arguments: str) -> Json:
    """A tool call in the chat format's shape."""
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def is_json_object(written: str) -> bool:
    """Whether text is a JSON object. It does not build one, which for megabytes of brackets would take seconds."""
    try:
        written = written.strip(" \t\r\n")
        return written[:1] + written[-1:] == "{}" and bool(msgspec.json.decode(written, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False


def as_object(written: str) -> str:
    """A call's arguments as a JSON object. Templates and clients parse them, and one bad call must not end a chat."""
    if is_json_object(written):
        return written
    return msgspec.json.encode({"INVALID_JSON": written} if written.strip() else {}).decode()


class Text(Struct, frozen=True, array_like=True, gc=False):
    text: str


class ImageLink(Struct, frozen=True):
    """An image as a client gave it. No worker is ever sent one: it becomes an `Image`, or else its `text`."""

    url: str
    param: str
    text: str  # the line that says that it was left out
    is_low_detail: bool = False
    refusal: str = ""  # for a model that cannot see, if the image cannot just be left out


class Image(Struct, frozen=True):
    """An image that has been decoded whole, and found to be within the limits."""

    url: str  # a `data:` URL of ours
    digest: str  # salted for its organisation
    pixels: int
    text = ""


Part = Text | ImageLink | Image  # what a message's content can be made of
AnyPart = TypeVar("AnyPart", bound=Part)
Content = tuple[Part, ...]


def text_of(content: Content) -> str:
    """The text of the parts, each on a line of its own."""
    return content[0].text if len(content) == 1 else "\n".join([part.text for part in content])


class Message(Struct, frozen=True):
    role: Literal["system", "user", "assistant", "tool"]
    content: Content
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # of the call that a tool's message answers
    name: str = ""


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: Json | msgspec.Raw | None = None  # encoded, once it is in a toolbox
    strict: bool | None = None


class Toolbox(Struct, frozen=True):
    """The tools that a model is offered, and how it must use them."""

    tools: Sequence[Tool] = ()
    choice: Literal["auto", "none", "required"] = "auto"
    forced: str = ""  # with "required", the one tool to call
    parallel: bool | None = None


class BaseRequest(Struct, frozen=True, kw_only=True):
    """What the pipeline reads of a request, whatever its operation."""

    model: str
    stream: bool = False
    user: str = ""
    speculation_off: bool = False  # which may send it to other pools
    is_flex: bool = False  # it asks for a spare slot, at a discount


class Request(BaseRequest, frozen=True, kw_only=True):
    """A request to generate text."""

    repeats_answer: bool = False  # its format's last events hold the whole answer again
    # A chat has messages, and a plain completion has prompts.
    messages: Sequence[Message] = ()
    prompts: Sequence[Prompt] = ()
    continues: bool = False  # the answer carries on from the last message, which is the assistant's
    echo: bool = False
    toolbox: Toolbox = Toolbox()
    response_format: Json | None = None  # in the chat format's shape

    n: int = 1
    copies: int = 1  # how many times the response repeats each choice
    max_tokens: int | None = None
    sampling: Mapping[str, float] = {}  # under the worker protocol's names
    stop: Sequence[str] = ()
    logit_bias: Mapping[int, float] = {}
    top_logprobs: int | None = None  # None asks for no logprobs at all
    thinking: bool | None = None
    effort: str = ""
    thinking_budget: int | None = None  # in tokens, for each choice
    hides_reasoning: bool = False
    relaxed_top_k: int | None = None
    marks_drafts: bool = False
    prediction: str = ""  # text that the answer may repeat. It is a source of drafts, and no part of the prompt.
    conversation: str = ""  # the client's own name for it
    has_stored_turns: bool = False  # which nobody else may read, whatever its organisation has agreed to since

    def parts(self, kind: type[AnyPart]) -> list[AnyPart]:
        return [part for message in self.messages for part in message.content if type(part) is kind]

    @property
    def choices(self) -> int:
        return self.n * max(1, len(self.prompts))

    @property
    def is_greedy(self) -> bool:
        return self.sampling.get("temperature", 1) < LEAST_TEMPERATURE or self.sampling.get("top_p") == 0


class EmbeddingRequest(BaseRequest, frozen=True, kw_only=True):
    """A request for each text's vector."""

    texts: Sequence[str]
    is_one_string: bool = False  # and not a list, so an error names no index
    dimensions: int | None = None
    is_base64: bool = False


class RerankRequest(BaseRequest, frozen=True, kw_only=True):
    """A request to order texts by how well each answers a query."""

    query: str
    texts: Sequence[str]
    top_n: int | None = None
    returns_texts: bool = True


class Alternative(Struct):
    token: str
    logprob: float | None  # nothing predicts the first token of an echoed prompt
    bytes: list[int] | None = None


class Logprob(Alternative):
    top_logprobs: list[Alternative] = []


class CallDelta(Struct):
    index: int  # calls are numbered from 0 in the order that they begin
    arguments: str
    id: str = ""  # the first delta of a call, and no other, has its id and its name
    name: str = ""


class DraftCounts(Struct, frozen=True):
    steps: int
    drafted: int
    accepted: int
    proposers: "Mapping[str, DraftCounts] | None" = None  # each one's part of these, if the worker says


class StreamEvent(Struct):
    """What a worker sent for one choice in one chunk."""

    choice: int | None = 0  # None in a chunk that has only counts
    text: str = ""
    accepted_text: str = ""  # the start of `text` that came from drafts, if marks were asked for
    proposer: str = ""  # of those drafts, if the worker says
    reasoning: str = ""
    calls: Sequence[CallDelta] = ()
    logprobs: Sequence[Logprob] = ()
    overflows: bool = False  # it would take its choice past a bound of ours, so the choice ends before it
    size: int = 0  # the bytes of text, reasoning and calls
    finish_reason: str = ""  # one of `End`'s
    is_mid_call: bool = False  # it finished, but the arguments of one of its calls are not whole
    stop_sequence: str | None = None
    tokens: Tokens | None = None  # the running counts, in which 0 may mean "not given"
    states_cached: bool = False  # whether the worker gave `tokens.cached`
    reasoning_tokens: int = 0
    speculation: DraftCounts | None = None


class End(Struct, frozen=True):
    """Why a choice ended."""

    reason: str  # stop, length, tool_calls or content_filter
    stop_sequence: str | None = None

    @property
    def is_cut(self) -> bool:
        return self.reason in ("length", "content_filter")
