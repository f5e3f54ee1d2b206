"""Prompts and answers that an organisation has chosen to have kept, and the jobs that tune drafters on them."""
