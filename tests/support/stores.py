"""A real PostgreSQL, PgBouncer and Redis, as child processes on free ports, and the ways in which they fail."""

import errno
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import threading
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import redis

from tests.support.waiting import free_port, wait_until


@contextmanager
def frozen(process):
    """Stop a process and its descendants with SIGSTOP. The kernel keeps their connections open, and takes new ones."""
    family = [parent := psutil.Process(process.pid)]
    parent.suspend()
    try:
        family += parent.children(recursive=True)
        _signal(family, signal.SIGSTOP)
        yield
    finally:
        _signal(family, signal.SIGCONT)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class SmallDisk:
    """A file system of its own in an empty folder, which can be filled. Mounting it takes root on Linux."""

    def __init__(self, folder, megabytes):
        self.folder = folder
        folder.mkdir()
        command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", folder]
        self.is_mounted = subprocess.run(command, capture_output=True).returncode == 0

    @contextmanager
    def full(self):
        """Take every free byte, and whatever comes free meanwhile."""
        assert self.is_mounted, "this would fill the machine's own disk"
        with tempfile.TemporaryFile(dir=self.folder) as ballast:

            def fill():
                while free := shutil.disk_usage(self.folder).free:
                    try:  # by halves, since all is undone if another writer takes a part of it first
                        os.posix_fallocate(ballast.fileno(), os.fstat(ballast.fileno()).st_size, max(free // 2, 4096))
                    except OSError as error:
                        if error.errno not in (errno.ENOSPC, errno.EINTR):
                            raise

            with _kept_up(fill):
                yield

    def close(self):
        if self.is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)


@contextmanager
def _kept_up(action):
    """Do it now, and again and again until the block ends."""

    def repeat():
        while not ended.wait(0.05):
            action()

    ended, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
    action()
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _unprivileged(*folders):
    """Popen's arguments for a server that refuses to run as root. It is given these folders."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    for folder in folders:
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres:
    def __init__(self, programs, *, durable=False, disk_megabytes=None, **settings):
        self.programs = programs
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="draftline-postgres-"))
        self.options = [] if durable else ["-c", "fsync=off"]
        self.options += [f"--{name}={value}" for name, value in settings.items()]
        self.disk = disk_megabytes and SmallDisk(self.folder / "data", disk_megabytes)
        self.account = _unprivileged(self.folder, *self.folder.iterdir())
        initdb = [
            programs / "initdb",
            "-D",
            "data",
            "-U",
            "draftline",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account)
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://draftline@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"draftline_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        command = [self.programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*command, *self.options], cwd=self.folder, stderr=log, **self.account)
        wait_until(self._answers, "PostgreSQL to start")

    def stop(self, how=signal.SIGINT):
        """SIGINT is PostgreSQL's fast shutdown. SIGQUIT is its crash, with recovery at the next start."""
        self.process.send_signal(how)
        self.process.wait()

    def close(self):
        self.stop(signal.SIGQUIT)
        if self.disk:
            self.disk.close()
        shutil.rmtree(self.folder)

    @contextmanager
    def stopped(self, how=signal.SIGINT):
        self.stop(how)
        try:
            yield
        finally:
            self.start()

    def frozen(self):
        return frozen(self.process)

    @contextmanager
    def full(self):
        with self.disk.full():
            yield
        # With no room for its write-ahead log it crashes, and with none to recover in, it exits.
        wait_until(lambda: self.process.poll() is not None or _connects(self.url()), "PostgreSQL to recover")
        if self.process.poll() is not None:
            self.start()

    @contextmanager
    def read_only(self):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            connection.execute("SELECT pg_reload_conf()")
            try:
                yield
            finally:
                connection.execute("ALTER SYSTEM RESET default_transaction_read_only")
                connection.execute("SELECT pg_reload_conf()")

    @contextmanager
    def out_of_connections(self, *, evict=False):
        """Take every free connection. With `evict`, also end those that others hold, and take them."""
        taken = [psycopg.connect(self.url(), autocommit=True)]

        def take():
            with suppress(psycopg.OperationalError):
                while True:
                    taken.append(psycopg.connect(self.url()))
            # Whoever wins a connection back loses it again. The tests' own are to the database `postgres`.
            if evict:
                taken[0].execute("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                    WHERE backend_type = 'client backend' AND datname <> 'postgres'""")

        try:
            with _kept_up(take):
                yield
        finally:
            for connection in taken:
                connection.close()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return _connects(self.url())


class PgBouncer:
    """In transaction mode, before a PostgreSQL. It hands out its connections in turn, which shows up session state."""

    def __init__(self, program, postgres, **settings):
        self.program, self.postgres, self.port = program, postgres, free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="draftline-pgbouncer-"))
        self.account = _unprivileged(self.folder)
        settings |= {"pool_mode": "transaction", "server_round_robin": 1, "auth_type": "trust", "auth_file": "users"}
        settings |= {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        (self.folder / "ini").write_text("\n".join(lines))
        (self.folder / "users").write_text('"draftline" ""\n')
        self.start()

    def url(self, direct_url):
        return direct_url.replace(f":{self.postgres.port}/", f":{self.port}/")

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([self.program, "ini"], cwd=self.folder, stderr=log, **self.account)
        wait_until(self._answers, "PgBouncer to start", seconds=120)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return _connects(self.url(self.postgres.url()))


def _connects(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


class Redis:
    def __init__(self, program):
        self.program = program
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "Redis to start")

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def stop(self):
        self.process.kill()
        self.process.wait()

    close = stop

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False
