import threading
import time

import pytest
import torch

from perceptual_laga import ranks
from perceptual_laga.progress import Progress
from tests.jobs import run_job


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


def share_several_lists():
    shared = [ranks.share_out(lambda item: (item, ranks.index()), range(count)) for count in (0, 1, 5)]
    costly = ranks.share_out(lambda cost: ranks.index(), [1, 2, 5, 2], cost=float)
    return shared, costly, ranks.once(lambda: f"from {ranks.index()}")


def test_every_rank_gets_every_result_in_order_also_with_fewer_items_than_ranks(tmp_path):
    expected = [[(item, item % 2) for item in range(count)] for count in (0, 1, 5)], [1, 1, 0, 1], "from 0"
    assert run_job(2, tmp_path, share_several_lists) == [expected] * 2


@pytest.mark.parametrize(("count", "each"), [(1, 4), (2, 2), (8, 1)])
def test_items_side_by_side_divide_the_threads_and_give_them_back(four_threads, count, each):
    together, progress = threading.Barrier(4 // each, timeout=60), Progress()

    def work(item):
        together.wait()
        return item, torch.get_num_threads(), torch.is_grad_enabled()

    with torch.no_grad():
        results = ranks.share_out(work, range(count), progress, "Working", side_by_side=True)
    assert results == [(item, each, False) for item in range(count)]
    assert (torch.get_num_threads(), progress.fraction) == (4, 1)


def test_an_error_in_one_item_is_raised_and_the_waiting_items_are_dropped(four_threads):
    begun = []

    def work(item):
        begun.append(item)
        time.sleep(0.05 + 1e-3 / item)

    with pytest.raises(ZeroDivisionError):
        ranks.share_out(work, range(1000), side_by_side=True)
    assert len(begun) < 1000 and torch.get_num_threads() == 4


def random_rows(rank):
    generator = torch.Generator().manual_seed(rank)
    return torch.randn(20, 2, 3, generator=generator) * (torch.rand(20, 1, 1, generator=generator) < 0.4)


def average_rows():
    dense, none = random_rows(ranks.index()), torch.zeros(20, 3).to_sparse(1)
    return ranks.means({"sparse": dense.to_sparse(1), "dense": dense}) | ranks.means({"none": none})


def test_a_sparse_mean_is_the_dense_one_on_the_rows_that_some_rank_holds(tmp_path):
    expected = (random_rows(0) + random_rows(1)) / 2
    for means in run_job(2, tmp_path, average_rows):
        torch.testing.assert_close(means["dense"], expected)
        torch.testing.assert_close(means["sparse"].coalesce(), expected.to_sparse(1))
        assert not len(means["none"].coalesce().values())
