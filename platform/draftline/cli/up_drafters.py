"""Roll-outs for the worker that `draftline up` runs. `up` does for it what a joined worker's supervisor does.

Django must be set up before this module is imported.
"""

import math
import time
from contextlib import suppress

import msgspec
from django.db import Error as DatabaseFailure
from django.db import connection

from draftline.cli.children import Child
from draftline.cli.up_worker import UpWorker
from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline.drafters import turns, versions
from draftline.drafters.models import DrafterVersion, Rollout
from draftline.fleet import embedded, joining, load, probe
from draftline.fleet.models import Pool, Worker
from draftline.fleet.reports import Heartbeat
from draftline_inference.hosting import fetching
from draftline_inference.hosting.changeover import Changeover, Choice
from draftline_inference.hosting.membership import say
from draftline_inference.hosting.orders import Order
from draftline_inference.hosting.preparing import cause_of

_POLL_SECONDS = 0.1


class OwnWorker:
    def __init__(self, worker: UpWorker, children: list[Child]) -> None:
        """Starts it with its pool's current drafter, and adds it to the children."""
        self._worker, self._changeover = worker, Changeover()
        self._quiet_at = math.inf
        # A new installation has no version, and need not keep its worker waiting for the migrations.
        if Rollout._meta.db_table in connection.introspection.table_names():
            startup.migrate()
            if pool := Pool.objects.filter(name=embedded.pool_name(worker.name)).first():
                self._follow(versions.in_force(pool))
                self._changeover.take_prepared()
        self._child = Child(self._arguments(), {}, quoted=self._changeover.is_on_trial)
        children.append(self._child)

    def close(self) -> None:
        self._child.stop()
        self._changeover.close()

    @property
    def version(self) -> DrafterVersion | None:
        running = self._changeover.running.version
        return DrafterVersion.objects.filter(pk=running.id).first() if running else None

    def is_trying(self, child: Child) -> bool:
        """Such a child, if it dies, is not to be started again as it was."""
        return child is self._child and self._changeover.is_on_trial

    def wait_for_first_drafter(self) -> None:
        """Goes back to the worker's own drafter if the engine cannot start with the current version."""
        while self._changeover.is_on_trial and not self._is_up():
            self._go_back_if_dead()
            time.sleep(_POLL_SECONDS)

    def follow_rollout(self) -> None:
        """One step of it. Most find nothing to do."""
        self._go_back_if_dead()
        try:
            with suppress(DraftlineError):  # staff have just removed the worker
                if row := Worker.objects.select_related("pool").filter(url=self._worker.url, embedded=True).first():
                    self._step(row)
        except DatabaseFailure:
            connection.close()  # the next step connects again

    def _step(self, row: Worker) -> None:
        changeover = self._changeover
        if row.state == Worker.State.READY:
            changeover.note_test(has_passed=True, problem="")
        self._follow(order := turns.order_for(row))
        report, is_rolling = changeover.report, order is not None and order.state == Rollout.State.ROLLING
        has_news = report.prepared is not None or bool(report.failed) != bool(row.drafter_problem)
        if row.state == Worker.State.READY and not (is_rolling or has_news):
            return
        is_up = row.state == Worker.State.READY or self._is_up()
        row = joining.hear(row, self._heartbeat(row, is_up))
        if row.state == Worker.State.RESTARTING and changeover.prepared:
            self._quiet_at = min(self._quiet_at, time.monotonic() + load.UNSEEN_FOR.total_seconds())
            if time.monotonic() >= self._quiet_at and not load.read().running[row.url]:
                changeover.take_prepared()
                say(f"Starting the worker again with {changeover.running.name}. Requests wait for it.")
                self._restart()
            return
        self._quiet_at = math.inf
        if not is_up:
            self._go_back(changeover.overdue())
        elif cause := changeover.note_test(has_passed=row.state == Worker.State.READY, problem=row.problem):
            self._go_back(f"The engine started, but failed its test. {cause}")

    def _follow(self, rollout: Rollout | None) -> None:
        changeover = self._changeover
        changeover.follow(msgspec.convert(turns.in_json(rollout), Order) if rollout else None)
        if rollout is None or (order := changeover.wanted) is None:
            return
        folder = None
        try:
            if order.version and rollout.version:
                folder = changeover.new_folder(order.version)
                if order.version.hub_id:
                    fetching.from_hub(order.version.hub_id, folder)
                else:
                    versions.write_files(rollout.version, folder)
                self._worker.check_drafter(folder)
        except DatabaseFailure:
            raise
        except Exception as error:  # whatever is wrong with a drafter, the worker serves on and staff are told
            cause = str(error) if isinstance(error, DraftlineError) else cause_of(error)
            say(f"The worker cannot take {rollout.version}. {cause}")
            changeover.fail(order.rollout, cause)
        else:
            changeover.prepared = Choice(order.rollout, order.version, folder)

    def _heartbeat(self, row: Worker, is_up: bool) -> Heartbeat:
        heartbeat = {
            "state": "serving" if is_up else "loading",
            "serves": {"model": self._worker.served_model, "traits": dict(self._worker.described)},
            "figures": row.figures,
            "drafter": msgspec.to_builtins(self._changeover.report),
        }
        return msgspec.convert(heartbeat, Heartbeat)

    def _is_up(self) -> bool:
        return self._worker.served_model in probe.served_models(self._worker.url)

    def _go_back_if_dead(self) -> None:
        if self._changeover.is_on_trial and self._child.exit_status is not None:
            self._go_back(f"The engine stopped ({self._child.exit_status}). {self._child.last_words}")

    def _go_back(self, cause: str) -> None:
        if cause and self._changeover.go_back(cause):
            say(f"The worker cannot take its new drafter, and goes back to {self._changeover.running.name}.")
            self._restart()

    def _restart(self) -> None:
        self._quiet_at = math.inf
        self._child.restart_with(self._arguments(), quoted=self._changeover.is_on_trial)

    def _arguments(self) -> list[str]:
        (command, *options), folder = self._worker.arguments, self._changeover.running.folder
        return [command, *(["--rolled-out", str(folder)] if folder else []), *options]
