"""Webhooks, as the Standard Webhooks specification has them, in OpenAI's envelope."""
