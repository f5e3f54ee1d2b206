"""Pictures, and each format's way to send one."""

import base64
import io

from PIL import Image

from draftline.fleet.models import Pool

MOST_IMAGE_TOKENS = 300


def let_see(pool="main"):
    Pool.objects.filter(name=pool).update(image_tokens=MOST_IMAGE_TOKENS)


def file_of(image, kind="PNG", **options):
    written = io.BytesIO()
    image.save(written, kind, **options)
    return written.getvalue()


def plain(colour="red", size=(64, 48), kind="PNG"):
    return file_of(Image.new("RGB", size, colour), kind)


def data_url(file):
    return f"data:image/png;base64,{base64.b64encode(file).decode()}"


def image_part(wire, given):
    """`given` is a file or a URL."""
    url = given if isinstance(given, str) else data_url(given)
    if wire.name == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    if wire.name == "responses":
        return {"type": "input_image", "image_url": url}
    if isinstance(given, str):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}}


def asking_about(wire, *images):
    """The fields of a request with two words of text, and then these images."""
    text = {"type": "input_text" if wire.name == "responses" else "text", "text": "Which colour?"}
    return {wire.prompt_field: [{"role": "user", "content": [text, *(image_part(wire, each) for each in images)]}]}


def files_sent(worker):
    """The image files in the last request that a worker got."""
    contents = [message["content"] for message in worker.requests[-1][1]["messages"]]
    parts = [part for content in contents if isinstance(content, list) for part in content if "image_url" in part]
    return [base64.b64decode(part["image_url"]["url"].partition(",")[2]) for part in parts]
