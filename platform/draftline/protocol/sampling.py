"""The sampling settings that a request, a pool's defaults and a worker all share."""

# Each setting's least and greatest value.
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


def is_neutral(name: str, value: float) -> bool:
    """Whether a value asks for nothing, and so is no reason to refuse a request. Any temperature asks for something."""
    return name != "temperature" and (value == NEUTRAL_SAMPLING.get(name) or (name == "top_k" and value == 0))
