"""The operator's checks: `doctor`, `pool check` and `audit`."""
