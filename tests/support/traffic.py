"""Kept text, made without a gateway, and a search for it in everything that an installation stores."""

import json
import subprocess
from pathlib import Path

from django.conf import settings
from django.db import connection

from draftline.core.request_ids import new_request_id
from draftline.tuning import traffic
from tests.support.people import model_id
from tests.support.selection import processes_allowed


def keep(person, *texts, model="tiny", **fields):
    for text in texts:
        request = json.dumps({"messages": [{"role": "user", "content": text}], **fields}).encode()
        traffic.keep(
            person.organisation.pk,
            new_request_id(),
            model_id(model),
            model,
            request,
            b'{"role": "assistant", "content": "Yes"}',
        )


def places_with(text):
    """The tables that hold it, and the files of the data folder that do, SQLite's own among them."""
    found = []
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f'SELECT * FROM "{table}"')
            cells = (bytes(cell) if isinstance(cell, memoryview) else cell for row in cursor.fetchall() for cell in row)
            found += [table] if any(text in str(cell) for cell in cells) else []
    # By another process: closing a file drops every lock that this one holds on it, SQLite's included.
    with processes_allowed():
        search = subprocess.run(["grep", "-rlF", text, settings.DATA_DIR], capture_output=True, text=True)
    return found + [Path(line).name for line in search.stdout.splitlines()]
