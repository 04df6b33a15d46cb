"""Every storage format gives the products of the equivalent dense matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from glmkit.design.blocks import DenseBlock
from glmkit.design.matrix import ModelMatrix, assemble_model_matrix
from glmkit.design.sparse import SparseBlock
from glmkit.design.term_factors import Factor, expand_term


@pytest.mark.parametrize("k", [1, 2, 9])
@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize("storage", ["coded", "sparse", "C", "F", "float32"])
def test_products_match_the_dense_matrix(storage, n, k):
    rng = np.random.default_rng(0)
    a = Factor(rng.integers(0, 5, n).astype(np.int8), np.eye(5)[:, 1:])
    b = Factor(rng.integers(0, 4, n).astype(np.int8), np.vstack([np.eye(3), -np.ones(3)]))
    x, two = rng.integers(-8, 8, n) / 4, rng.integers(-8, 8, (n, 2)) / 4
    terms = [(), (a,), (x,), (b,), (a, b), (two, a), (b, x)]
    X = np.vstack([expand_term(term, n) for term in terms]).T
    block, coding = {
        "coded": lambda: assemble_model_matrix(terms, n, layout_rows=10**9),
        "sparse": lambda: ModelMatrix.from_block(SparseBlock(sparse.csr_array(X))),
        "float32": lambda: ModelMatrix.from_block(DenseBlock(X.astype(np.float32))),
    }.get(storage, lambda: ModelMatrix.from_block(DenseBlock(np.array(X, order=storage))))()
    block = block[: n // 3].concatenate_rows([block[np.arange(n // 3, n)]])

    coef, values = rng.standard_normal((k, X.shape[1])), rng.standard_normal((k, n))
    assert_allclose(block.multiply_coefficients(coding.expand_coefficients(coef)), coef @ X.T, atol=1e-10)
    assert_allclose(coding.reduce_column_sums(block.multiply_transpose(values)), values @ X, atol=1e-10)
    diagonal = block.compute_gram(values[:1])[0].diagonal()
    assert_allclose(block.compute_gram_diagonal(values[0]), diagonal, atol=1e-9)
    for weights in (values, values**2, -(values**2)):
        grams = (X.T * weights[:, None]) @ X
        assert_allclose(coding.reduce_matrices(block.compute_gram(weights)), grams, atol=1e-9)
    assert_allclose(
        block.compute_quadratic_diagonal(coding.expand_matrices(grams)), ((X @ grams) * X).sum(axis=2), 1e-9
    )
