"""Makes PDFs with Typst, which shapes every script and takes each character from any installed font that has it.

They are PDF/A, which embeds its fonts and allows no character that none of them has.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import typst

# Each character; then each word, as a letter and its marks must all be in one font.
_PIECES = (r"[^\x00-\x7f]", r".[^\x00-\x7f]+")
_ONLY_ITS_TEXT = b'#json(bytes(sys.inputs.data)).join(" ")'

logger = logging.getLogger(__name__)


def pdf(template: bytes, data: Any, logo: bytes = b"") -> bytes:
    """Typeset a template with `data`, which is never markup. A character in no font prints as a code: [U+4E2D]."""
    text = whole = msgspec.json.encode(data).decode()
    for piece in _PIECES:
        with suppress(typst.TypstError):
            return _compile(template, text, logo, has_codes=text != whole)
        text = _spelt_out(text, piece)
    with suppress(typst.TypstError):
        return _compile(template, text, logo, has_codes=True)
    return _compile(template, _as_codes(text), logo, has_codes=True)


def _spelt_out(text: str, piece: str) -> str:
    missing = set(without_a_font(sorted(set(re.findall(piece, text)))))
    return re.sub(piece, lambda found: _as_codes(found[0]) if found[0] in missing else found[0], text)


def _as_codes(text: str) -> str:
    return "".join(each if each.isascii() else f"[U+{ord(each):04X}]" for each in text)


def without_a_font(texts: Sequence[str]) -> list[str]:
    """The texts, among these, that no installed font can print."""
    try:
        _compile(_ONLY_ITS_TEXT, msgspec.json.encode(["", *texts]).decode())
    except typst.TypstError:
        half = len(texts) // 2
        return without_a_font(texts[:half]) + without_a_font(texts[half:]) if half else list(texts)
    return []


def _compile(template: bytes, data: str, logo: bytes = b"", *, has_codes: bool = False) -> bytes:
    inputs = {"data": data, "has_codes": "yes" if has_codes else "no"}  # the template explains the codes
    with TemporaryDirectory() as root:  # all that the template can read
        Path(root, "logo.png").write_bytes(logo)
        compiler = typst.Compiler(template, root=root, font_paths=installed_fonts(), sys_inputs=inputs)
        made = compiler.compile(format="pdf", pdf_standards="a-2b")
    assert isinstance(made, bytes)
    if has_codes:
        logger.warning("A PDF has codes in place of characters that no font here prints. Run `draftline doctor`.")
    return made


@cache
def installed_fonts() -> typst.Fonts:
    return typst.Fonts()
