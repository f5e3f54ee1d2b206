"""Batches: files of requests that run in spare slots at a discount. OpenAI's Batches API, and what runs them."""
