from tests.support.receivers import names, receiver  # noqa: F401 - fixtures
