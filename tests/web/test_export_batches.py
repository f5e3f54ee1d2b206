import json
from datetime import timedelta

from django.utils import timezone

from draftline.batches import batches
from tests.web.reading import downloaded


def test_the_export_lists_the_organisations_own_files_and_batches(owner, stranger):
    times = {"created_at": timezone.now(), "expires_at": timezone.now() + timedelta(days=1)}
    for digit, member in enumerate((stranger, owner)):
        files = member.organisation.files
        files.create(public_id=f"half-stored-{digit}", size=1, **times)
        file = files.create(public_id=f"file-{str(digit) * 32}", purpose="batch", size=9, is_published=True, **times)
        batch = batches.create(member.key, file.public_id, "/v1/chat/completions", metadata={"run": "nightly"})
    records = map(json.loads, downloaded(owner.browser.get("/privacy/export-all/")).splitlines())
    of_file, of_batch = (each for each in records if each["type"] in ("file", "batch"))
    assert (of_file["public_id"], of_file["size"]) == (of_batch["input_file_id"], 9)
    assert (of_batch["public_id"], of_batch["metadata"], of_batch["cost"]) == (batch.public_id, {"run": "nightly"}, 0)
