import pytest

from tests.kinds.tables import everything


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("table"))
