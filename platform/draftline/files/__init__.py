"""Files that organisations upload, and the results of their batches: OpenAI's Files API over Django's storage."""
