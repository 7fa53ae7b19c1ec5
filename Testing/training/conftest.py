import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def single_thread():
    """Limit OpenMP and BLAS to one thread. Their threads busy-wait, which is very slow when tests run in parallel."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
    torch.set_num_threads(thread_count)
