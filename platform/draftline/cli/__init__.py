"""The `draftline` command, and the commands that start processes. Each imports what it needs only when it runs."""
