"""The model and the drafter that are served when none is chosen."""

from pathlib import Path
from typing import Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SHIPPED = "shipped"  # names it wherever a drafter is asked for
SHIPPED_DRAFTER = Path(__file__).parents[1] / "drafters" / "smollm2-135m-dflash2"
Precision = Literal["auto", "float32", "bfloat16", "int8"]


def served_name(model: str) -> str:
    """The name that clients use for a Hub id or a folder."""
    return "smollm2-135m" if model == DEFAULT_MODEL else Path(model).absolute().name.lower()
