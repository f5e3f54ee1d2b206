"""Chooses, for each request, between the drafter's draft and a copy from the request's own prompt and answer.

The two agree up to a fork, and only the one that is right there can be accepted beyond it. A copy is taken if enough
tokens before the fork match its source, unless the drafter has been right more often at this request's recent forks.
Nothing here waits for the device.
"""

import torch

LONGEST_MATCH = 8  # tokens that the search compares
SHORTEST_MATCH = 4  # tokens before a fork
MOST_LEAD = 2  # forks, so that the choice soon follows a change in the kind of text


class CopyDrafts:
    def __init__(self, max_requests: int, device: torch.device) -> None:
        # By request slot: how far copies lead the drafter, and the last fork's position and two tokens.
        self._states = torch.zeros(max_requests, 4, dtype=torch.int64, device=device)

    def forget(self, slot: int) -> None:
        self._states[slot].zero_()

    def choose(
        self,
        slots: torch.Tensor,  # [requests]
        texts: torch.Tensor,  # [requests, longest]; past its length, a row holds an earlier request's tokens
        lengths: torch.Tensor,  # [requests]
        drafts: torch.Tensor,  # [requests, draft]
    ) -> torch.Tensor:
        lead, position, copied, drafted = torch.split(self._states[slots], 1, dim=1)
        lengths = lengths[:, None]
        written = texts.gather(1, position.clamp(max=texts.shape[1] - 1))
        is_settled = (position > 0) & (position < lengths)
        lead = (lead + is_settled * ((written == copied).long() - (written == drafted).long())).clamp(
            -MOST_LEAD, MOST_LEAD
        )

        copies, matched = find_copies(texts, lengths, drafts.shape[1])
        has_fork, fork = (copies != drafts).max(dim=1, keepdim=True)  # the first one
        is_candidate = has_fork & (matched > 0) & (matched + fork >= SHORTEST_MATCH)
        # The text will show who was right at the fork, whichever of the two is verified.
        position = is_candidate * (lengths + fork)
        self._states[slots] = torch.cat([lead, position, copies.gather(1, fork), drafts.gather(1, fork)], dim=1)
        return torch.where(is_candidate & (lead >= 0), copies, drafts)


def find_copies(texts: torch.Tensor, lengths: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The `count` tokens after the longest and then latest match of each text's end, and the length of that match."""
    width = texts.shape[1]
    ends = torch.arange(width, dtype=torch.int32, device=texts.device)
    tails = texts.gather(1, (lengths - 1 - ends[:LONGEST_MATCH]).clamp(min=0))  # the last token first
    still_matches = ends < lengths - 1  # [requests, longest], by the position at which a match ends
    matched = torch.zeros_like(texts)
    for back in range(tails.shape[1]):
        still_matches[:, :back] = False
        still_matches[:, back:] &= texts[:, : width - back] == tails[:, back, None]
        matched += still_matches
    best = matched.mul_(width).add_(ends).amax(dim=1, keepdim=True).long()
    matched, start = best // width, best % width + 1
    # A copy that reaches the end of the text repeats itself, as the text would.
    places = start + torch.arange(count, device=texts.device) % (lengths - start).clamp(min=1)
    return texts.gather(1, places * (matched > 0)).long(), matched
