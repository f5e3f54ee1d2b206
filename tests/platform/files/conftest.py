import pytest

from draftline.core import environment
from tests.platform.gateway.conftest import api, gateway, penniless, worker  # noqa: F401


@pytest.fixture(autouse=True)
def folder(settings, tmp_path):
    """The storage, which starts empty."""
    settings.STORAGES = {**settings.STORAGES, "default": environment.folder_storage(tmp_path / "files")}
    return tmp_path / "files"
