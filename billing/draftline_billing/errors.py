"""The error that billing's rules raise."""


class BillingError(Exception):
    """A billing rule refused something. `code` is for programs; the message is for the person who asked."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
