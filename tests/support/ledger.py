from contextlib import contextmanager

from django.db import connection, transaction


@contextmanager
def unguarded_ledger():
    """Lift the triggers that keep the ledger append-only: to empty it between tests, or to corrupt it in one."""
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET session_replication_role = replica")
            restore = ["RESET session_replication_role"]
        else:
            triggers = cursor.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
            for name, _ in triggers:
                cursor.execute(f"DROP TRIGGER {name}")
            restore = [sql for _, sql in triggers]
        yield
        for statement in restore:
            cursor.execute(statement)
