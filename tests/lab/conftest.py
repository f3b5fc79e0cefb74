import pytest
from kvm_lab import KvmLab
from labs import GuestLab


@pytest.fixture(scope="module")
def booted(request):
    """One lab for the test file, of the shape that its LAB names."""
    settings = request.module.LAB
    lab = (KvmLab if settings.get("kvm") else GuestLab)(**settings)
    yield lab
    lab.close()


@pytest.fixture
def lab(booted, request):
    booted.set_pools(request.module.POOLS)
    booted.forget_zeroings()
    yield booted
    booted.reset()
