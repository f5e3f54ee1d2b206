"""OpenAI's Responses. `stored_responses/` keeps the earlier turns that a request can refer to."""
