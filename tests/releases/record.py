"""Records what a release stores, for test_releases.py:  python -m tests.releases.record FORMAT_VERSION COMMIT

The release's own code makes an installation on SQLite and one on PostgreSQL. Each is packed with what its routes said.
"""

import json
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support import programs
from tests.support.commands import embedded_environment
from tests.support.stores import Postgres

HERE = Path(__file__).parent


def record(source, folder, **variables):
    paths = ":".join(str(source / part) for part in ("", "billing", "inference", "platform", "web"))
    environment = embedded_environment(folder / "data") | variables | {"PYTHONPATH": paths}

    def run(*arguments):
        return subprocess.check_output([sys.executable, "-P", *arguments], env=environment, cwd=source, text=True)

    run("-m", "draftline", "migrate")
    known = json.loads(run(HERE / "use.py"))
    known["answers"] = json.loads(run(HERE / "read.py", known["month"]))
    run("-m", "draftline", "audit")
    (folder / "known.json").write_text(json.dumps(known))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(version, commit):
    with tempfile.TemporaryDirectory() as scratch, closing(Postgres(programs.postgres_folder())) as postgres:
        source, embedded, production = (Path(scratch, name) for name in ("source", "embedded", "production"))
        source.mkdir()
        subprocess.run(
            ["tar", "-x", "-C", source], input=subprocess.check_output(["git", "archive", commit]), check=True
        )
        record(source, embedded)
        record(source, production, DATABASE_URL=postgres.url())
        dump = subprocess.check_output([postgres.programs / "pg_dump", "--no-owner", postgres.url()], text=True)
        (production / "dump.sql").write_text(re.sub(r"(?m)^\\(un)?restrict .*$", "", dump))  # older psql lacks these
        with tarfile.open(HERE / f"format-{version}.tar.xz", "w:xz") as archive:
            for folder in (embedded, production):
                archive.add(folder, folder.name, filter=without_owner)


if __name__ == "__main__":
    main(*sys.argv[1:])
