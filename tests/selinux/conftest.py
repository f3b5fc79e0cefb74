import pytest
from selinux_lab import POOLS, Store


@pytest.fixture(scope="session")
def debian(tmp_path_factory):
    return Store.of_debian(tmp_path_factory.mktemp("debian"))


@pytest.fixture
def lab(booted):
    booted.set_pools(POOLS)
    booted.configure()
    yield booted
    booted.reset()
