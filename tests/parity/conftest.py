import pytest


@pytest.fixture(scope="module")
def talkative_pytorch(pytorch):
    pytorch.set_warn_always(True)
    yield pytorch
    pytorch.set_warn_always(False)
