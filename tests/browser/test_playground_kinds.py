"""The playground with models that embed, rerank and see."""

import base64
import os
import subprocess
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

from draftline.catalogue import offers
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding
from tests.e2e.visits import press
from tests.support import pictures
from tests.support.scripted_worker import ScriptedWorker

COPY = """async (file) => {
  const png = new Blob([Uint8Array.from(file)], { type: "image/png" });
  await navigator.clipboard.write([new ClipboardItem({ "image/png": png })]);
}"""
DROP = """(file) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(file)], "<b>dropped.png", { type: "image/png" }));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(autouse=True)
def encoder(worker):
    """Serves `embed`, `rank` and the blind `words`, beside `tiny`, which sees. They come before the gateway."""
    pictures.let_see()
    with closing(ScriptedWorker(context=64)) as encoder:
        for name, kind, host in (("embed", "embedding", "127.0.0.1"), ("rank", "rerank", "localhost")):
            pools.add(name, None, kind=kind, dimensions=4 if kind == "embedding" else 0)
            offers.offer_model(name, name, None, input_price_nanos=10**9, output_price_nanos=0, context_length=64)
            adding.register(encoder.url.replace("127.0.0.1", host), name, None)
        offers.offer_model("words", "words", None, input_price_nanos=0, output_price_nanos=0, context_length=64)
        yield encoder


@pytest.fixture
def page(owner, visit):
    owner.give("5")
    return visit(owner, "/playground/")


def run_as_code(page, owner, folder):
    """Runs the curl and the Python of the open dialog, and yields what each prints."""
    expect(page.get_by_role("dialog")).to_be_visible()
    variables = {"PATH": os.environ["PATH"], "DRAFTLINE_API_KEY": owner.secret}
    for slug, program in (("curl", "sh"), ("python", sys.executable)):
        code = page.locator(f"#snippet-{slug}").text_content()
        yield subprocess.run([program, "-c", code], env=variables, cwd=folder, check=True, capture_output=True).stdout
    press(page, "Close")


def paste(page, file):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate(COPY, list(file))
    page.get_by_label("Message", exact=True).press("ControlOrMeta+v")


def pick(page, path, file):
    path.write_bytes(file)
    with page.expect_file_chooser() as chooser:
        press(page, "Add image")
    chooser.value.set_files(path)


def test_texts_are_embedded_and_documents_ranked_and_both_become_code_that_runs(page, owner, check, tmp_path):
    page.get_by_label("Message", exact=True).fill("Left in the chat")
    page.get_by_label("Model").select_option("embed")
    expect(page.get_by_role("link", name="Race the drafter")).to_be_hidden()
    expect(page.get_by_label("Temperature")).to_be_hidden()
    texts = page.get_by_label("Texts, one on each line")
    texts.fill("<b>it's</b>")
    texts.press("Enter")
    texts.press_sequentially("\na b c")
    press(page, "Embed")
    vectors = page.locator("#vectors")
    expect(vectors.locator("caption")).to_have_text(["Vectors of 4 numbers", "Cosine similarities"])
    first, second = (
        ["1", "<b>it's</b>", "11.0000, 1.0000, 0.3333, 0.3333"],
        ["2", "a b c", "5.0000, 3.0000, 0.3333, 0.3333"],
    )
    expect(vectors.locator("td")).to_have_text([*first, *second, "1", "1.000", "0.900", "2", "0.900", "1.000"])
    expect(vectors.locator(".about")).to_have_text("8 tokens · $0.000008 · Receipt")
    check(page, "playground-embedding")
    press(page, "Copy as code")
    for printed in run_as_code(page, owner, tmp_path):
        assert b"11.0," in printed

    page.get_by_label("Model").select_option("rank")
    page.get_by_label("Query").fill("capital of Norway")
    page.get_by_label("Documents, one on each line").fill("<i>Lima</i>\nOslo capital")
    press(page, "Rerank")
    expect(page.locator("#ranking td")).to_have_text(
        ["1", "Oslo capital", "2", "0.5000", "2", "<i>Lima</i>", "1", "0.000"]
    )
    expect(page.locator("#ranking .about")).to_have_text("13 tokens · $0.000013 · Receipt")
    check(page, "playground-rerank")
    press(page, "Copy as code")
    for printed in run_as_code(page, owner, tmp_path):
        assert printed.index(b"Oslo capital") < printed.index(b"Lima")

    page.get_by_label("Model").select_option("tiny")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Left in the chat")
    page.goto(page.locator("#ranking a").get_attribute("href"))
    expect(page.locator("#sampling dl")).to_have_text("documents 2")
    check(page, "receipt-rerank")


def test_a_pasted_image_is_sent_stays_in_later_turns_and_becomes_code_that_runs(page, worker, owner, check, tmp_path):
    paste(page, pictures.plain("red"))
    expect(page.locator("#attached img")).to_have_count(1)
    page.evaluate(DROP, list(pictures.plain("green")))
    press(page, "Remove <b>dropped.png")
    red = base64.b64decode(page.locator("#attached img").get_attribute("src").partition(",")[2])
    page.get_by_label("Message", exact=True).fill("Which colour?")
    press(page, "Send")
    expect(page.locator(".answer .about")).to_contain_text("Receipt")
    expect(page.locator(".question img")).to_be_visible()
    assert len(first := pictures.files_sent(worker)) == 1

    pick(page, tmp_path / "blue.jpg", blue := pictures.plain("blue", kind="JPEG"))
    expect(page.locator("#attached img")).to_have_count(1)
    check(page, "playground-image")
    press(page, "Send")  # with no words
    expect(page.get_by_role("link", name="Receipt")).to_have_count(2)
    assert pictures.files_sent(worker) == [*first, blue]

    press(page, "Copy as code")
    for name in ("image-1.png", "image-2.jpeg"):
        with page.expect_download() as download:
            press(page, name, "link")
        download.value.save_as(tmp_path / download.value.suggested_filename)
    assert (tmp_path / "image-1.png").read_bytes() == red
    check(page, "playground-image-code")
    worker.requests.clear()
    for _ in run_as_code(page, owner, tmp_path):
        assert pictures.files_sent(worker) == [*first, blue]
        worker.requests.clear()

    page.get_by_label("Model").select_option("words")
    expect(page.get_by_role("alert")).to_contain_text("cannot see the conversation's images")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
    press(page, "Clear")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    paste(page, red)
    expect(page.get_by_role("alert")).to_have_text("words cannot see images. Choose a model that can.")
    expect(page.locator("#attached img")).to_have_count(0)


@pytest.mark.parametrize("screen", ["desk"])
def test_a_file_that_cannot_be_sent_is_refused_with_the_reason(page, worker, tmp_path):
    png, alert = pictures.plain(), page.get_by_role("alert")
    for name, file, reason in (
        ("notes.txt", b"Hello", "is not a PNG, JPEG, WebP or GIF image."),
        ("notes.png", b"Hello", "cannot be read as an image."),
        ("huge.png", png.ljust((10 << 20) + 1), "is over 10 MiB. Choose a smaller image."),
    ):
        pick(page, tmp_path / name, file)
        expect(alert).to_have_text(f"“{name}” {reason}")
    for count in (1, 2):
        pick(page, tmp_path / "large.png", png.ljust(6 << 20))
        expect(page.locator("#attached img")).to_have_count(count)
    press(page, "Send")
    expect(alert).to_contain_text("This request is over 16 MiB.")
    expect(page.locator("#attached img")).to_have_count(2)
    assert worker.requests == []
