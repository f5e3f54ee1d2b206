"""`draftline migrate`: create or upgrade the database."""

from draftline.core.commands import DataDir, Json, report


def migrate(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Create the database, or bring it up to date."""
    from draftline.core import startup

    startup.set_up_django()
    applied = startup.migrate()
    report(
        as_json, {"applied": applied}, f"Applied {applied} migrations." if applied else "The database is up to date."
    )
