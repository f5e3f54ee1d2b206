"""The prompts that the host is sent. Most are open, as a fault in sampling shows only where there is a choice."""

from draftline_inference.text.chat_template import Message

# With a system message of our own, a host has no reason to add its default one.
_SYSTEM = "Be inventive."

OPEN = (
    "Write a long story about a stranger at a night market.",
    "Describe a dream in which a city changes overnight.",
    "Write a rambling letter from a sailor to an old friend.",
    "Invent a festival, and describe its odd customs at length.",
    "Write the opening page of a mystery novel.",
    "Tell a long legend about how a mountain got its name.",
    "Write a diary entry by an inventor after a bad day.",
    "Describe the animals of an imaginary island at length.",
    "Write a long poem about things found in an attic.",
    "Write a long review of a restaurant on another planet.",
    "Tell the life story of a forgotten musician.",
    "Write a scene in which two neighbours share a secret.",
)
# Drafters predict code well, so these draw many drafts even from a host that drafts only when it pays.
PREDICTABLE = tuple(
    f'Complete this Python function:\n```python\ndef {signature}:\n    """{purpose}"""\n```'
    for signature, purpose in (
        ("count_long_words(words: list[str], length: int) -> int", "Return how many words are longer than length."),
        ("running_totals(numbers: list[int]) -> list[int]", "Return the sum of the numbers up to each position."),
        ("shared_letters(first: str, second: str) -> list[str]", "Return the letters in both strings, sorted."),
    )
)
REPEATED = PREDICTABLE[0], OPEN[0]


def conversation(prompt: str) -> list[Message]:
    return [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": prompt}]
