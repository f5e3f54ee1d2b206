"""The `draftline` command, one file a command. Commands import what they need only when they run."""
