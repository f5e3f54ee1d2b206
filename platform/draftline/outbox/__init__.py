"""Mail. A notice is stored in the transaction that makes it true, and a job sends it."""
