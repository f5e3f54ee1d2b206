"""Mail and webhooks. Each is stored in the transaction that makes it true, and a job sends it."""
