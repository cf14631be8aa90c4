import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.processor.mpi.pool_sizes import divide_ranks

size = st.none() | st.integers(1, 300)


@pytest.mark.parametrize(
    ("n_ranks", "asked", "got"),
    [
        (32, (None, None), (8, 24)),
        (2, (None, None), (1, 1)),
        (8, (None, 3), (5, 3)),
        (8, (20, None), (7, 1)),
        (8, (4, 12), (2, 6)),
    ],
)
def test_ranks_are_divided(n_ranks, asked, got):
    assert divide_ranks(n_ranks, *asked) == got


@given(st.integers(2, 300), size, size)
def test_no_pool_is_empty_and_sizes_that_fit_are_kept(n_ranks, stft, kernels):
    got = divide_ranks(n_ranks, stft, kernels)
    assert min(got) >= 1
    assert sum(got) <= n_ranks
    if (stft or 1) + (kernels or 1) <= n_ranks:
        assert got == (stft or got.stft, kernels or got.kernels)
