"""One file a wire format, each to and from the types of `gateway/messages.py`."""
