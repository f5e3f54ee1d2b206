"""The tests' own database. Every test finds it as the migrations leave it, so tests can run in any order."""

import sqlite3
from contextlib import closing, contextmanager

from django.conf import settings
from django.db import connection

from tests.support.ledger import unguarded_ledger
from tests.support.migrated import load_migrated_postgres, migrated_sqlite


def set_up_sqlite():
    """Returns the function that undoes whatever a test has committed."""
    migrated = migrated_sqlite()

    def reset():
        connection.ensure_connection()
        with closing(sqlite3.connect(f"{migrated.as_uri()}?immutable=1", uri=True)) as source:
            source.backup(connection.connection)

    reset()
    return reset


def set_up_postgres(postgres):
    """Returns the function that undoes whatever a test has committed."""
    load_migrated_postgres(postgres, postgres.url(settings.DATABASES["default"]["NAME"]))
    statements = []  # for tables this small, DELETE is many times faster than TRUNCATE
    with connection.cursor() as cursor:
        cursor.execute("CREATE SCHEMA migrated")
        for table in connection.introspection.table_names():
            statements.append(f"DELETE FROM {table}")
            cursor.execute(f"SELECT 1 FROM {table}")
            if cursor.fetchone():
                cursor.execute(f"CREATE TABLE migrated.{table} AS TABLE {table}")
                statements.append(f"INSERT INTO {table} TABLE migrated.{table}")

    def reset():
        with unguarded_ledger(), connection.cursor() as cursor:
            cursor.execute(";".join(statements))

    return reset


@contextmanager
def recorded_sql():
    """The statements that run meanwhile. Django's own recorder asks SQLite a second query for each, to quote it."""
    statements = []

    def record(execute, sql, *more):
        statements.append(sql)
        return execute(sql, *more)

    with connection.execute_wrapper(record):
        yield statements
