"""The staff's pages. Each runs the action that commands and routes run."""
