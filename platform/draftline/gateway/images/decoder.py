"""Decodes images, as a program of its own. `checking.py` starts it, and gives it a socket as its standard input.

Decoders are written in C, and are given strangers' files. Apart from the gateway, one that crashes, hangs or keeps the
GIL affects no stream. This file imports nothing of Draftline's.
"""

import base64
import binascii
import io
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from PIL import ExifTags, Image, ImageOps

MAX_BYTES = 10 << 20
MAX_PIXELS = 50_000_000
MAX_MEMORY_BYTES = 1 << 30
MAX_SCANS = 32  # of a JPEG that is passed on. Each is a pass over the whole picture, and a real one has about ten.
MAX_ASPECT = 150  # Qwen's processor refuses over 200, and scaling down rounds the shorter side
TOO_LARGE = f"is over {MAX_BYTES >> 20} MiB. Send a smaller image."
TOO_MANY_PIXELS = f"has over {MAX_PIXELS // 10**6} million pixels. Send a smaller image."
BROKEN = "is not a whole PNG, JPEG, WebP or GIF image."
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Refused(Exception):
    """The message is the rest of a sentence that begins with the field's name."""


def checked(given: bytes, longest_side: int) -> tuple[bytes, int]:
    """A `data:` URL of the image, upright, opaque and no larger than `longest_side`, and its pixels.

    `given` is a file, or a `data:` URL of one.
    """
    file = _from_data_url(given) if given.startswith(b"data:") else given
    if len(file) > MAX_BYTES:
        raise Refused(TOO_LARGE)
    opened = Image.open(io.BytesIO(file), formats=("PNG", "JPEG", "WEBP", "GIF"))  # which checks its pixels
    if max(opened.size) > MAX_ASPECT * min(opened.size):
        raise Refused(f"is over {MAX_ASPECT} times as long as it is wide. Crop it.")
    kind, fits = "PNG" if opened.format in ("PNG", "GIF") else "JPEG", max(opened.size) <= longest_side
    opened.draft(None, (longest_side, longest_side))  # a JPEG can be decoded at a fraction of its size
    opened.load()
    # Servers differ over everything else: transparency, rotation, animation, and whether they read the format at all.
    is_plain = opened.mode in ("RGB", "L") and not opened.has_transparency_data
    is_upright = opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
    is_simple = file.count(b"\xff\xda") <= MAX_SCANS if kind == "JPEG" else not getattr(opened, "is_animated", False)
    image: Image.Image = opened
    if not (opened.format == kind and fits and is_plain and is_upright and is_simple):
        image = _redrawn(opened, longest_side)
        # A stored conversation's images are checked again, so what is written here must pass too.
        if len(file := _saved(image, kind)) > MAX_BYTES:
            file = _saved(image, kind := "JPEG")
    return b"data:image/%b;base64,%b" % (kind.lower().encode(), base64.b64encode(file)), image.width * image.height


def _from_data_url(url: bytes) -> bytes:
    head, _, data = url.partition(b",")
    with suppress(binascii.Error):
        if head.lower().endswith(b";base64"):
            return base64.b64decode(data.translate(_URL_SAFE) + b"==")  # clients may leave the padding out
    raise Refused("is not valid base64.")


def _redrawn(image: Image.Image, longest_side: int) -> Image.Image:
    """The image as it looks on a white page, without its metadata."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # 16 bits of grey, which `convert` would clip
        image = image.point(lambda grey: grey / 256).convert("L")
    if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
        image = image.convert(mode)
    image.thumbnail((longest_side, longest_side), Image.Resampling.LANCZOS)
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image if mode == "RGBA" else None)
    return page


def _saved(image: Image.Image, kind: str) -> bytes:
    written = io.BytesIO()
    image.save(written, kind, **({"compress_level": 3} if kind == "PNG" else {"quality": 92}))
    return written.getvalue()


def _serve(gateway: Connection) -> None:
    """Answer each longest side and image with its pixels and its URL, or with 0 and why it is refused."""
    while True:
        longest_side, given = int(gateway.recv_bytes()), gateway.recv_bytes()
        try:
            answer, pixels = checked(given, longest_side)
        except Refused as refusal:
            answer, pixels = str(refusal).encode(), 0
        except (Image.DecompressionBombError, MemoryError):
            answer, pixels = TOO_MANY_PIXELS.encode(), 0
        except Exception:  # Pillow has no one kind of error for a broken file
            answer, pixels = BROKEN.encode(), 0
        gateway.send_bytes(b"%d" % pixels)
        gateway.send_bytes(answer)
        del given, answer


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when its gateway has finished, and closes the socket
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this, before it takes any memory
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with suppress(EOFError, OSError):
        _serve(Connection(sys.stdin.fileno()))
