"""Workers: joining or being added, health, draining and leaving."""
