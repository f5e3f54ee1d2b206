"""Check that no training prompt overlaps an evaluation set: python training/overlap.py PROMPTS EVALUATION...

Two prompts overlap if they share half of the shorter one's runs of eight words. Runs that many prompts of an
evaluation file have, such as the sentence that wraps each of its problems, do not count. It exits 1 on any overlap.
"""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from draftline_inference.prompts.files import Prompt, read_prompts

RUN_WORDS = 8
MOST_SHARED = 0.5
WRAPPER_SHARE = 0.2

Run = tuple[str, ...]


def runs_of(prompt: Prompt) -> set[Run]:
    """A prompt's runs of words. All numbers count as one word, as a problem with other numbers is the same problem."""
    words = re.findall(
        r"[^\W\d]+|0", re.sub(r"\d+", "0", " ".join(each["content"] for each in prompt.messages).lower())
    )
    return {tuple(words[at : at + RUN_WORDS]) for at in range(max(1, len(words) - RUN_WORDS + 1))}


def closest(training: list[Prompt], evaluation: list[Prompt]) -> tuple[float, str]:
    """The greatest overlap, and which two prompts have it."""
    theirs, holders = [runs_of(each) for each in evaluation], defaultdict(list)
    for index, runs in enumerate(theirs):
        for run in runs:
            holders[run].append(index)
    telling = {run: own for run, own in holders.items() if len(own) <= max(1, WRAPPER_SHARE * len(evaluation))}
    found = 0.0, "no two prompts share a run"
    for prompt in training:
        runs = runs_of(prompt)
        for index, shared in Counter(index for run in runs for index in telling.get(run, ())).items():
            found = max(
                found, (shared / min(len(runs), len(theirs[index])), f"{prompt.place} and {evaluation[index].place}")
            )
    return found


def main(prompts: str, *evaluation: str) -> bool:
    training = read_prompts(Path(prompts))
    overlaps = [closest(training, read_prompts(Path(path))) for path in evaluation]
    for path, (share, where) in zip(evaluation, overlaps, strict=True):
        print(f"{path}: at most {share:.0%} in common ({where})")
    return any(share >= MOST_SHARED for share, _ in overlaps)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
