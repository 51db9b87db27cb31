"""The device suite runs on the simulated GPU always, and on real ones where there are any."""

import pytest

import vizgrad.torch
from vizgrad.core import backend


def builtin_engine(simulated):
    backend.simulate_gpu(simulated)
    try:
        if not vizgrad.torch.cuda.is_available():
            pytest.skip("needs CuPy and a GPU")
        yield vizgrad.torch
    finally:
        backend.simulate_gpu(False)


def pytorch_with_cuda():
    pytorch = pytest.importorskip("torch", reason="needs PyTorch with CUDA")
    if not pytorch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA, and a GPU")
    return pytorch


@pytest.fixture
def simulated():
    yield from builtin_engine(simulated=True)


@pytest.fixture(params=["simulated", "cupy"])
def ours(request):
    yield from builtin_engine(request.param == "simulated")


@pytest.fixture(params=["simulated", "cupy", "pytorch"])
def torch(request):
    """Each engine in turn, so that where there is a GPU, PyTorch checks the test itself."""
    if request.param == "pytorch":
        yield pytorch_with_cuda()
    else:
        yield from builtin_engine(request.param == "simulated")


@pytest.fixture
def on_a_real_gpu():
    """The built-in engine on CuPy, and PyTorch on CUDA."""
    for engine in builtin_engine(simulated=False):
        yield engine, pytorch_with_cuda()


@pytest.fixture
def second_gpu(torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return torch.device("cuda:1")
