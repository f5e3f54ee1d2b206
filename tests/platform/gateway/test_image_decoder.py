"""What becomes of an image file, and which addresses it may come from. Nothing here opens a connection."""

import base64
import io
import random

import pytest
from PIL import ExifTags, Image

from draftline.core.public_http import is_public
from draftline.gateway.images import decoder
from tests.support.pictures import data_url, file_of, plain


def checked(given, longest_side=2048):
    url, pixels = decoder.checked(given, longest_side)
    head, _, data = url.partition(b",")
    image = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (head.decode(), pixels) == (f"data:{image.get_format_mimetype()};base64", image.width * image.height)
    return image


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_an_ordinary_file_is_passed_on_unchanged_whatever_its_label(kind):
    file = plain(kind=kind)
    assert decoder.checked(data_url(file).encode(), 2048)[0].endswith(base64.b64encode(file))


def test_base64_may_have_line_breaks_or_the_other_alphabet_and_no_padding():
    file = file_of(Image.effect_mandelbrot((31, 31), (-2, -1, 1, 1), 50))
    for data in (base64.encodebytes(file), base64.urlsafe_b64encode(file).rstrip(b"=")):
        assert decoder.checked(b"data:image/png;base64," + data, 2048) == decoder.checked(file, 2048)


def frames(kind):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    return file_of(red, kind, save_all=True, append_images=[blue])


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (file_of(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), (255, 255, 255)),
        (file_of(Image.new("P", (8, 8)), transparency=0), (255, 255, 255)),
        (file_of(Image.new("I;16", (8, 8), 0x8000)), (128, 128, 128)),
        (file_of(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (plain(kind="WEBP"), (255, 0, 0)),
        *((frames(kind), (255, 0, 0)) for kind in ("GIF", "PNG", "WEBP", "MPO")),
    ],
    ids=["clear", "palette", "16 bits", "cmyk", "webp", "gif frames", "png frames", "webp frames", "a phone's pair"],
)
def test_any_other_becomes_one_opaque_frame_that_looks_the_same(file, colour):
    image = checked(file)
    assert (image.format in ("PNG", "JPEG"), image.mode) == (True, "RGB")
    assert image.getpixel((4, 4)) == pytest.approx(colour, abs=3)


def test_a_photograph_is_turned_upright_and_a_large_one_is_scaled_down():
    sideways, exif = Image.new("RGB", (3000, 1500), "blue"), Image.Exif()
    sideways.paste("red", (0, 0, 1500, 1500))
    exif[ExifTags.Base.Orientation] = 6
    image = checked(file_of(sideways, "JPEG", exif=exif), 512)
    assert (image.size, dict(image.getexif())) == ((256, 512), {})
    assert image.getpixel((100, 10)) == pytest.approx((255, 0, 0), abs=3)


def test_what_is_written_passes_again_unchanged(monkeypatch):
    monkeypatch.setattr(decoder, "MAX_BYTES", 150_000)
    speckled = Image.frombytes("P", (300, 300), random.Random(0).randbytes(90_000))
    speckled.putpalette(random.Random(1).randbytes(768))
    url, pixels = decoder.checked(file_of(speckled), 2048)
    assert url.startswith(b"data:image/jpeg")
    assert decoder.checked(url, 2048) == (url, pixels)


def test_a_jpeg_that_would_be_slow_for_a_worker_to_decode_is_redrawn():
    file = file_of(Image.new("RGB", (64, 64), "red"), "JPEG", progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    url, _ = decoder.checked(file[:-2] + last_scan * 100 + file[-2:], 2048)
    assert base64.b64decode(url.partition(b",")[2]).count(b"\xff\xda") == 1


def test_a_sliver_that_a_model_would_refuse_is_refused_here():
    assert checked(plain(size=(15_000, 100)), 512).size == (512, 3)
    with pytest.raises(decoder.Refused, match="150 times as long"):
        decoder.checked(plain(size=(1, 151)), 2048)


@pytest.mark.parametrize("file", [plain(kind="TIFF"), plain(kind="BMP"), b"<svg/>", plain(kind="JPEG")[:-30]])
def test_other_formats_and_files_that_are_cut_short_do_not_pass(file):
    with pytest.raises(OSError, match=r"identify|[tT]runcated"):
        decoder.checked(file, 2048)


def test_only_addresses_on_the_internet_are_public():
    private = (
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.0.0.1", "169.254.0.1", "172.16.0.1", "192.168.0.1", "192.0.0.192"),
        *("198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff0e::1"),
        *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b:1::1", "2002:a00:1::", "2001::1"),
    )
    assert [address for address in private if is_public(address)] == []
    assert all(map(is_public, ("93.184.216.34", "2606:2800:220:1::1", "64:ff9b::93.184.216.34")))
