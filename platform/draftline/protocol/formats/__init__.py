"""The wire formats: how each route's body becomes a `Request`, and how `StreamEvent`s become its answer.

To add one, write a module like `completions.py`, with a body, a `parse` and a `Writer`. List it in `routes.py`, and
describe its answer in `openapi.py`. The gateway then serves it.
"""
