"""Folds never split a cluster."""

import numpy as np
import pytest

import glmkit as gk
from glmkit.classification.folds import Folds
from glmkit.design.blocks import DenseBlock
from glmkit.design.dataset import Chunk, InMemoryDataset
from glmkit.design.matrix import Coding

ROWS = np.arange(120)


def assign_folds(clusters):
    whole = Chunk(DenseBlock(np.ones((120, 1))), ROWS % 2.0, clusters=clusters)
    dataset = InMemoryDataset([whole.take(slice(0, 50)), whole.take(slice(50, 120))], Coding(1))
    folds = Folds.from_dataset(dataset, 4, 0, 120)
    return np.array(
        [np.concatenate([folds.compute_fold_fractions(c, fold) for c in dataset.chunks]) for fold in range(4)]
    )


@pytest.mark.parametrize("clusters", [ROWS % 17, np.array([ROWS // 4, ROWS // 6], np.int8)])
def test_each_cluster_is_in_one_fold(clusters):
    membership = assign_folds(clusters)
    assert (membership.sum(axis=0) == 1).all() and membership.any(axis=1).all()
    for codes in np.atleast_2d(clusters):
        assert len(set(zip(codes, membership.argmax(axis=0)))) == len(set(codes))


def test_fully_crossed_clusters_are_rejected():
    with pytest.raises(gk.GlmkitError, match="one cluster= column"):
        assign_folds(np.array([ROWS // 10, ROWS % 10]))
