"""Backs up a busy installation and restores it, with the very commands that the manual gives."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from tests.support.calls import Api, answer
from tests.support.cluster import Cluster
from tests.support.commands import DRAFTLINE
from tests.support.manual import examples
from tests.support.waiting import wait_until

pytestmark = pytest.mark.process

CHARGES = "SELECT count(*) FROM usage_receipt WHERE cost_nanos > 0"


def follow_the_manual(first_word, environment, folder, postgres):
    [commands] = (code for code in examples("docs/running/deploying.md", "sh") if code.startswith(first_word))
    script = f'draftline() {{ {" ".join(DRAFTLINE)} "$@"; }}\n{commands}'
    environment = {**environment, "PATH": f"{postgres.programs}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["sh", "-ec", script], env=environment, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_backup_taken_under_traffic_restores_to_books_that_balance(postgres, redis, own_postgres, tmp_path):
    with closing(Cluster(tmp_path, postgres, redis)) as live, ThreadPoolExecutor() as clients:
        gateway = live.gateway()
        live.worker("tiny")
        api = Api(gateway.url, live.organisation("Busy", 10**11))
        live.wait()
        done = threading.Event()

        def call():
            while not done.wait(0.1):  # the commands below need the cores too
                assert answer(api.chat(stream=True)).status == 200

        calling = [clients.submit(call) for _ in range(4)]
        try:
            wait_until(lambda: live.sql(CHARGES)[0][0] >= 20, "some charges")
            live.python("from draftline.usage import rollups; rollups.roll_up()")
            [(before,)] = live.sql(CHARGES)
            follow_the_manual("pg_dump", live.environment, tmp_path, postgres)
            [(after,)] = live.sql(CHARGES)
        finally:
            done.set()
        for client in calling:
            client.result()
    assert before < after

    empty = own_postgres.new_database()
    said = follow_the_manual("pg_restore", {**live.environment, "DATABASE_URL": empty}, tmp_path, own_postgres)
    assert "The books balance. Wallets: 1." in said
    with psycopg.connect(empty, autocommit=True) as restored:
        assert before <= restored.execute(CHARGES).fetchone()[0] <= after
        for change in ("UPDATE {} SET id = id", "DELETE FROM {}", "TRUNCATE {} CASCADE"):
            with pytest.raises(psycopg.DatabaseError, match="append-only"):
                restored.execute(change.format("billing_ledgerentry"))
