"""General chat prompts for training the drafter. The wording, in written/chat-*.txt, is model-written.

Each file holds one entry a line. `{a|b}` picks one alternative and `\\n` is a line break; a frame also has the
slots `{topic}`, `{other}` (a second topic) and `{persona}`. Any other braces are literal text.
"""

import random

from wording import deal, expand, read_lines

WRITTEN_SHARE = 0.6


def framed_prompts(rng: random.Random, count: int) -> list[str]:
    frames = deal(rng, read_lines("chat-frames.txt"), count)
    topics = read_lines("chat-topics.txt")
    personas = read_lines("chat-personas.txt")
    return [
        expand(rng, frame).format(topic=topic, other=rng.choice(topics), persona=rng.choice(personas))
        for frame, topic in zip(frames, deal(rng, topics, count), strict=True)
    ]


def chat_prompts(rng: random.Random, count: int) -> list[str]:
    """`count` shuffled prompts, 60% from the written requests and 40% from the frames. Some may repeat."""
    requests = deal(rng, read_lines("chat-requests-*.txt"), round(count * WRITTEN_SHARE))
    prompts = [expand(rng, request) for request in requests]
    prompts += framed_prompts(rng, count - len(prompts))
    rng.shuffle(prompts)
    return prompts
