"""OpenAI's Responses, without state: each request carries its whole conversation."""
