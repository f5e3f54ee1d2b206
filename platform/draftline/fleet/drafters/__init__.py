"""A pool's drafter versions, and rolling them out to its workers."""
