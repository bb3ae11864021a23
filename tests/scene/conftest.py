import pytest

from tests.scene import toy


@pytest.fixture(scope="session")
def scene():
    return toy.scene()
