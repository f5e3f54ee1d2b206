"""Files of prompts, which `drafter train`, `drafter eval` and `bench engine` read."""
