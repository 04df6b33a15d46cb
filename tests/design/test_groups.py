import numpy as np
import pytest

from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.groups import sort_by_group
from glmkit.design.matrix import Coding


def build_dataset(row_count):
    y = np.arange(row_count, dtype=float)
    whole = Chunk(DenseBlock(np.column_stack([y, -y])), y, weights=y + 1)
    return InMemoryDataset([whole.take(slice(0, 7)), whole.take(slice(7, None))], Coding(2))


@pytest.mark.parametrize("max_row_count", [1, 16, 1000])
def test_chunks_hold_whole_groups(max_row_count):
    rng = np.random.default_rng(0)
    codes, times = 3 * rng.geometric(0.2, 200), rng.random(200)
    grouped = sort_by_group(build_dataset(200), codes, times, max_row_count).select_columns(np.array([0]))

    [sums] = zip(*grouped.map_chunks(lambda chunk: (grouped.get_boundaries(chunk).sum_rows(chunk.y),)))
    expected = [np.flatnonzero(codes == code).sum() for code in np.unique(codes)]
    assert np.concatenate(sums).tolist() == expected
    assert grouped.group_count == len(expected)
    assert grouped.concatenate_rows().y.tolist() == sorted(
        range(200), key=lambda row: (codes[row], times[row])
    )
    for chunk in grouped.chunks:
        assert (chunk.X.values[:, 0] == chunk.y).all()
