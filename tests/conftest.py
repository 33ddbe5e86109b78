import pytest
import torch

torch.set_num_threads(1)  # its spinning threads would starve the other test processes


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="run the full sweeps instead of seeded samples")


@pytest.fixture
def sweep(request):
    """Whether to run a full sweep."""
    return request.config.getoption("--sweep")
