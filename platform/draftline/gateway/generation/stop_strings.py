"""Stop strings: whether a worker can be left to apply them, and how the gateway does when it cannot."""

from collections.abc import Sequence

from draftline.protocol.types import Logprob, Request, StreamEvent

WORKER_LIMIT = 4  # a stock vLLM refuses more


def are_left_to_worker(request: Request, *, may_reason: bool) -> bool:
    """Whether the worker applies them. It stops at the very token, but it searches reasoning and tool calls too."""
    if request.prompts:
        # Only the worker knows where an echo of token ids ends.
        return len(request.stop) <= WORKER_LIMIT or (request.echo and not isinstance(request.prompts[0], str))
    may_call = request.toolbox.tools and request.toolbox.choice != "none"
    return len(request.stop) <= WORKER_LIMIT and not (may_reason or may_call)


def matchers(request: Request) -> list["Matcher"]:
    """A matcher for each choice."""
    echoed = [len(prompt) * request.echo for prompt in request.prompts] or [0]
    return [Matcher(request.stop, characters) for characters in echoed for _ in range(request.n)]


class Matcher:
    """Ends one choice's text at its first stop string.

    Events that may hold the start of one are kept back whole, so that text and logprobs stay together.
    """

    def __init__(self, stops: Sequence[str], echoed_characters: int = 0) -> None:
        self.found: str | None = None
        self.bytes_after = 0  # of the text that came after it
        self._stops = stops
        self._initials = {stop[0] for stop in stops}
        self._longest = max(map(len, stops))
        self._echoed = echoed_characters  # still to come, and not searched
        self._held: list[StreamEvent] = []
        self._tail = ""  # the longest end of the text that begins a stop string

    def add(self, event: StreamEvent) -> list[StreamEvent]:
        """Returns the events that can now be passed on."""
        passed = self.flush() if event.reasoning else []
        self._held.append(event)
        if event.text:
            text = self._tail + event.text[self._echoed :]
            self._echoed = max(0, self._echoed - len(event.text))
            # As in vLLM, the one that ends first wins, so the answer does not depend on how it was cut into chunks.
            if matches := [stop for stop in self._stops if stop in text]:
                self.found = min(matches, key=lambda stop: text.index(stop) + len(stop))
                self.bytes_after = len(text.partition(self.found)[2].encode())
                return passed + _without_ending(self.flush(), text[text.index(self.found) :])
            self._tail = self._open_end(text[-self._longest :])
        if event.calls or (event.reasoning and not event.text):
            return passed + self.flush()
        # Logprobs that come without text are of part of a character, and wait for the rest of it.
        return passed + self._release() if event.text else passed

    def flush(self) -> list[StreamEvent]:
        """Release what was kept back. The text has ended or been interrupted, so that begins no stop string."""
        held, self._held, self._tail = self._held, [], ""
        return held

    def _open_end(self, text: str) -> str:
        for start, character in enumerate(text):
            if character in self._initials and any(stop.startswith(text[start:]) for stop in self._stops):
                return text[start:]
        return ""

    def _release(self) -> list[StreamEvent]:
        count, wanted = len(self._held), len(self._tail)
        while self._tail and count and (wanted > 0 or not self._held[count - 1].text):
            count -= 1
            wanted -= len(self._held[count].text)
        passed, self._held = self._held[:count], self._held[count:]
        return passed


def _without_ending(events: list[StreamEvent], ending: str) -> list[StreamEvent]:
    """Cuts `ending` off the events' text, with the logprobs of the tokens that lie wholly in it."""
    characters = sum(len(event.text) for event in events) - len(ending)
    # Tokens can spell more than the text does, such as an end-of-text mark.
    spelt = b"".join(_bytes_of(logprob) for event in events for logprob in event.logprobs)
    if (token_bytes := spelt.rfind(ending.encode())) < 0:
        token_bytes = len(spelt) - len(ending.encode())
    for event in events:
        event.text, characters = event.text[: max(0, characters)], characters - len(event.text)
        event.accepted_text, event.calls = event.accepted_text[: len(event.text)], ()
        event.size = len((event.text + event.reasoning).encode())
        kept = []
        for logprob in event.logprobs:
            if token_bytes > 0:
                kept.append(logprob)
            token_bytes -= len(_bytes_of(logprob))
        event.logprobs = kept
    return [event for event in events if event.size or event.logprobs]


def _bytes_of(logprob: Logprob) -> bytes:
    return bytes(byte % 256 for byte in logprob.bytes) if logprob.bytes else logprob.token.encode()
