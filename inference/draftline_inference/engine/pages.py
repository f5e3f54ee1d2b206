"""The KV cache's page allocator, with prefix caching. No tensors."""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256

from draftline_inference.networks.cache import PAGE_TOKENS


def extend_digests(digests: list[bytes], tokens: Sequence[int], root: bytes) -> None:
    """Add a hash for each new full page. It covers the page's tokens, all tokens before them, and `root`."""
    for start in range(len(digests) * PAGE_TOKENS, len(tokens) - PAGE_TOKENS + 1, PAGE_TOKENS):
        earlier = digests[-1] if digests else sha256(root).digest()
        digests.append(sha256(earlier + array("q", tokens[start : start + PAGE_TOKENS]).tobytes()).digest())


class PageAllocator:
    def __init__(self, count: int) -> None:
        self.count = count
        self._users = [0] * count
        # Those with no user, in the order that they are given out: empty ones, then the longest unused.
        self._unused: OrderedDict[int, None] = OrderedDict.fromkeys(range(count))
        self._page_of: dict[bytes, int] = {}
        self._digest_of: dict[int, bytes] = {}

    @property
    def available(self) -> int:
        return len(self._unused)

    def allocate(self) -> int:
        page, _ = self._unused.popitem(last=False)
        if page in self._digest_of:
            del self._page_of[self._digest_of.pop(page)]
        self._users[page] = 1
        return page

    def match_prefix(self, digests: Sequence[bytes]) -> list[int]:
        """The pages of the longest cached prefix."""
        pages = []
        for digest in digests:
            if digest not in self._page_of:
                break
            pages.append(self._page_of[digest])
        return pages

    def available_after_sharing(self, pages: Sequence[int]) -> int:
        """How many pages would be available after sharing these."""
        return self.available - sum(page in self._unused for page in pages)

    def share(self, pages: Sequence[int]) -> None:
        for page in pages:
            self._users[page] += 1
            self._unused.pop(page, None)

    def publish(self, page: int, digest: bytes) -> None:
        """Offer a full page for reuse. It will not be written again."""
        if digest not in self._page_of:
            self._page_of[digest], self._digest_of[page] = page, digest

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # a prefix outlasts what follows it, which is useless without it
            self._users[page] -= 1
            if not self._users[page]:
                self._unused[page] = None
                self._unused.move_to_end(page, last=page in self._digest_of)
