"""A worker's part in a roll-out: fetch the new drafter, switch to it, and go back if it fails."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.hosting import downloads
from draftline_inference.hosting.launch import Launch
from draftline_inference.hosting.link import say
from draftline_inference.hosting.messages import AssignedVersion, Assignment, DrafterFailure, DrafterReport

FAILED_TESTS = 3
# Its input is a pipe from us, which closes even if we are killed outright. A drafter can be large, and private.
_SWEEPER = ["/bin/sh", "-c", 'trap "" HUP INT TERM; read _; rm -rf -- "$0"']


class PreparedDrafter(NamedTuple):
    """A downloaded version and the launch that runs it. With no version, it is the worker's own drafter."""

    rollout: int = 0
    version: AssignedVersion | None = None
    folder: Path | None = None
    launch: Launch | None = None

    @property
    def name(self) -> str:
        return self.version.name if self.version else "its own drafter"


class DrafterSwap:
    """Tracks a worker's switch to a new drafter. The caller restarts the engine, with `running`."""

    def __init__(self) -> None:
        self.running = PreparedDrafter()
        self.prepared: PreparedDrafter | None = None
        self._assignment: Assignment | None = None
        self._fallback: PreparedDrafter | None = None  # set until `running` has passed a test completion
        self._failed: DrafterFailure | None = None
        self._failed_tests = 0
        self._root: Path | None = None
        self._sweeper: subprocess.Popen[bytes] | None = None

    def close(self) -> None:
        if self._sweeper:
            self._sweeper.communicate()

    @property
    def report(self) -> DrafterReport:
        prepared = self.prepared.rollout if self.prepared else None
        return DrafterReport(_id_of(self.running.version), prepared, self._failed)

    @property
    def is_untested(self) -> bool:
        return self._fallback is not None

    @property
    def wanted(self) -> Assignment | None:
        """The assignment that is yet to be prepared. A failed drafter is tried again only for another roll-out."""
        assignment = self._assignment
        if assignment is None or self.prepared or self._has_failed(assignment):
            return None
        return None if _id_of(assignment.version) == _id_of(self.running.version) else assignment

    def follow(self, assignment: Assignment | None) -> None:
        self._assignment = assignment
        if self.prepared and not (assignment and assignment.rollout == self.prepared.rollout):
            self.prepared = None

    async def prepare(self, assignment: Assignment, own: Launch, get_chunk: downloads.GetChunk) -> None:
        """Fetch and check a drafter while the engine serves on. Whatever is wrong with it goes into `report`."""
        drafter, with_drafter = PreparedDrafter(assignment.rollout, assignment.version), own.with_drafter
        try:
            if drafter.version and with_drafter:
                say(f"Fetching the drafter {drafter.name}.")
                folder = self.new_folder(drafter.version)
                await downloads.fetch(drafter.version, folder, get_chunk)
                launch = await downloads.in_background(lambda: with_drafter(folder))
                drafter = drafter._replace(folder=folder, launch=launch)
        except Exception as error:
            say(f"Cannot take {drafter.name}. {_cause_of(error)}")
            self._fail(assignment.rollout, _cause_of(error))
        else:
            self.prepared = drafter

    def new_folder(self, version: AssignedVersion) -> Path:
        """Make a folder for a version's files, and delete the folders that are no longer in use."""
        if self._root is None:
            self._root = Path(tempfile.mkdtemp(prefix="draftline-drafters-"))
            self._sweeper = subprocess.Popen([*_SWEEPER, self._root], stdin=subprocess.PIPE, start_new_session=True)
        self._delete_unused()
        return Path(tempfile.mkdtemp(prefix=f"version-{version.id}-", dir=self._root))

    def take_prepared(self) -> None:
        if self.prepared:
            self._fallback, self._failed = self._fallback or self.running, None
            self.running, self.prepared, self._failed_tests = self.prepared, None, 0

    def go_back(self, cause: str) -> bool:
        """Return to the last drafter that worked. False if the running one is that drafter."""
        if self._fallback is None:
            return False
        self._fail(self.running.rollout, cause)
        self.running, self.prepared, self._fallback = self._fallback, None, None
        return True

    def note_test(self, *, has_passed: bool, problem: str) -> str:
        """Record the result of a test completion. Returns why to go back, or an empty string."""
        if has_passed:
            self._fallback = None
            if not self._has_failed(self._assignment):
                self._failed = None
            if not self.wanted:  # or its files are on their way
                self._delete_unused()
        elif problem:
            self._failed_tests += 1
        return problem if self.is_untested and self._failed_tests >= FAILED_TESTS else ""

    def _fail(self, rollout: int, cause: str) -> None:
        if self._root:  # our folder's path would crowd out what staff need to read
            cause = re.sub(rf"{re.escape(str(self._root))}/[\w-]+", "(its download)", cause)
        self._failed = DrafterFailure(rollout, " ".join(cause.split()))

    def _has_failed(self, assignment: Assignment | None) -> bool:
        return bool(assignment and self._failed and self._failed.rollout == assignment.rollout)

    def _delete_unused(self) -> None:
        used = {each.folder for each in (self.running, self.prepared, self._fallback) if each}
        for folder in set(self._root.glob("*") if self._root else ()) - used:
            shutil.rmtree(folder, ignore_errors=True)


def _id_of(version: AssignedVersion | None) -> int | None:
    return version.id if version else None


def _cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"Cannot store the drafter: {error.strerror}. Make room, or set TMPDIR to a folder that has some."
    return str(error) if isinstance(error, InferenceError) else f"{first_line(error)}."
