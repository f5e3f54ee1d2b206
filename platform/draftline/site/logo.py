"""The site's logo. What is uploaded is drawn again as a PNG, so nothing else in the file is ever served."""

import hashlib
import io

from draftline.accounts import audit_log
from draftline.accounts.audit_log import Actor
from draftline.core.errors import DraftlineError
from draftline.site import profile
from draftline.site.models import Profile

MOST_BYTES = 1 << 20
MOST_SIDE_PIXELS = 4096
FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_KEPT_PIXELS = (768, 192)


def read() -> bytes:
    return bytes(Profile.objects.values_list("logo", flat=True).first() or b"")


def replace(uploaded: bytes | None, actor: Actor) -> None:
    """Set the logo, or with None go back to the default one."""
    png = b"" if uploaded is None else _as_png(uploaded)
    with profile.changing() as site:
        site.logo, site.logo_digest = png, hashlib.sha256(png).hexdigest()[:16] if png else ""
        audit_log.record(actor, "site.logo_set" if png else "site.logo_removed", None)


def _as_png(uploaded: bytes) -> bytes:
    from PIL import Image, ImageOps  # few processes ever need it

    too_wide = _refusal(f"A logo can be at most {MOST_SIDE_PIXELS:,} pixels wide and high.")
    if len(uploaded) > MOST_BYTES:
        raise _refusal(f"A logo can be at most {MOST_BYTES >> 20} MiB.")
    try:
        with Image.open(io.BytesIO(uploaded), formats=FORMATS) as image:
            if max(image.size) > MOST_SIDE_PIXELS:  # before it is unpacked
                raise too_wide
            drawn = ImageOps.exif_transpose(image).convert("RGBA")
    except (Image.DecompressionBombError, DraftlineError):
        raise too_wide from None
    except Exception:  # Pillow's readers raise almost anything on a damaged file
        raise _refusal("That is not a whole PNG, JPEG, WebP or GIF image. An SVG is not taken.") from None
    drawn.thumbnail(_KEPT_PIXELS)
    drawn.info.clear()
    drawn.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def _refusal(message: str) -> DraftlineError:
    return DraftlineError(message, code="invalid_logo", param="logo")
