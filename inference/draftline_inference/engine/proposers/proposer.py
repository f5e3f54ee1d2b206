"""What the speculator needs of a proposer."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from draftline_inference.engine.generation import Generation
from draftline_inference.engine.sampling import Draft


class Offer(NamedTuple):
    """A draft that could be verified. No draw affects `survival`, so choosing by it keeps sampling exact."""

    survival: Sequence[float]  # for each token, the probability that it and all before it are accepted
    draft: Callable[[int], Draft]  # makes that many of them


class Proposer(Protocol):
    def offers(self, generations: Sequence[Generation]) -> dict[Generation, Offer]:
        """An offer for each of these answers that it can make one for."""

    def forget(self, generation: Generation) -> None: ...
