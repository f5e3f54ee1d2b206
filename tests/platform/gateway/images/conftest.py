import pytest

from tests.support.pictures import let_see


@pytest.fixture(autouse=True)
def _seeing(worker):
    let_see()
