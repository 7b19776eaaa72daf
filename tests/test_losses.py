"""`masked_mean` and `Support` in NumPy, torch and JAX."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import unspool as us

LIBRARIES = {"numpy": np.asarray, "torch": torch.as_tensor, "jax": jnp.asarray}
SUPPORT = us.Support(-300, 300, 601)


@pytest.fixture(params=LIBRARIES)
def array(request):
    return lambda x, dtype="f4": LIBRARIES[request.param](np.array(x, dtype))


@pytest.fixture(params=["torch", "jax"])
def gradient(request):
    def by_torch(function, x):
        x = torch.tensor(x, dtype=torch.float32, requires_grad=True)
        return torch.autograd.grad(function(x), x)[0].numpy()

    def by_jax(function, x):
        return np.asarray(jax.jit(jax.grad(function))(jnp.asarray(x, "f4")))

    return by_torch if request.param == "torch" else by_jax


def test_padding_is_in_no_mean(array):
    mask = array([True, True, False, False], bool)
    for over in ("samples", "steps"):
        mean = us.masked_mean(array([2, 4, np.nan, np.inf]), mask, over=over)
        assert (float(mean), mean.shape, mean.dtype) == (3, (), array(0).dtype)
        assert us.masked_mean(array(np.ones((1, 4, 3))), mask[None], over=over) == 1
        real = np.arange(32)[None] < 7
        assert us.masked_mean(array(real), real, over=over) == 1
        assert us.masked_mean(array([np.nan]), [False], over=over) == 0


def test_half_precision_does_not_overflow(array):
    assert us.masked_mean(array(np.full((2, 70_000), 2), "f2"), [True, True], over="steps") == 2


@given(
    shape=st.lists(st.integers(0, 4), min_size=1, max_size=4),
    depth=st.integers(1, 4),
    seed=st.integers(0, 99),
)
def test_means_equal_a_plain_loop(shape, depth, seed):
    rng = np.random.default_rng(seed)
    values, mask = rng.random(shape), rng.random(shape[:depth]) < 0.6
    samples = [x[real].ravel() for x, real in zip(values, mask, strict=True) if x[real].size]
    pooled = np.concatenate(samples or [[0]]).mean()
    by_sample = np.mean([x.mean() for x in samples] or [0])
    for convert in (np.asarray, torch.as_tensor):
        assert float(us.masked_mean(convert(values), mask, over="steps")) == pytest.approx(pooled)
        assert float(us.masked_mean(convert(values), mask, over="samples")) == pytest.approx(
            by_sample
        )


def test_nan_in_padding_reaches_no_gradient(gradient):
    mask = np.array([[True, True], [True, False]])
    found = gradient(lambda x: us.masked_mean(x, mask, over="samples"), [[1, 2], [3, np.nan]])
    assert found.tolist() == [[0.25, 0.25], [0.5, 0]]

    support, real = us.Support(-1, 1, 3), np.array([True, False, False, False])
    rows = [[0, 0, 0], [0, 0, 0], [np.nan, 0, 0], [0, np.inf, 0]]
    for function, first in (
        (lambda x: support.cross_entropy(x, [0, np.nan, 0, 0]), [1 / 3, -2 / 3, 1 / 3]),
        (support.decode, [-1 / 0.501, 0, 1 / 0.501]),
    ):
        found = gradient(lambda x, f=function: us.masked_mean(f(x), real, over="steps"), rows)
        np.testing.assert_allclose(found, [first] + [[0] * 3] * 3, atol=1e-5)


@pytest.mark.parametrize(
    ("mask", "over", "message"),
    [
        (
            np.ones(3, bool),
            "steps",
            r"shape \(3,\) must be how that of the values, \(2, 3\), starts",
        ),
        (np.ones((2, 1), bool), "steps", "nothing is broadcast"),
        (np.ones((2, 3, 1), bool), "steps", "nothing is broadcast"),
        (True, "steps", "nothing is broadcast"),
        (np.ones((2, 3)), "steps", "mask must hold booleans"),
        (np.ones(2, bool), "batch", "over must be one of"),
    ],
)
def test_a_bad_mask_is_refused(array, mask, over, message):
    with pytest.raises(us.InputError, match=message):
        us.masked_mean(array(np.ones((2, 3))), mask, over=over)


def test_two_libraries_in_one_call_are_refused():
    with pytest.raises(us.InputTypeError, match="one library"):
        us.masked_mean(torch.ones(2), jnp.ones(2, bool), over="steps")


def test_minus_one_by_hand(array):
    masses = SUPPORT.encode(array(-1))
    assert np.flatnonzero(masses).tolist() == [299, 300]
    assert [float(masses[299]), float(masses[300])] == pytest.approx([0.415214, 0.584786], abs=1e-6)
    assert float(SUPPORT.decode(masses)) == pytest.approx(-1, abs=1e-6)


def test_numbers_come_back_and_extremes_are_clipped(array):
    x = np.geomspace(1e-4, 5e4, 50) * np.resize([1, -1], 50)
    np.testing.assert_allclose(SUPPORT.decode(SUPPORT.encode(array(x))), x, rtol=1e-3)
    masses = np.asarray(SUPPORT.encode(array([-np.inf, -1e30, 0, 1e30, np.inf, np.nan])))
    np.testing.assert_allclose(masses[range(5), [0, 0, 300, 600, 600]], 1, atol=1e-4)
    assert np.isnan(masses[5]).all()


@given(
    low=st.floats(-50, 50),
    span=st.floats(0.1, 50),
    bins=st.integers(2, 40),
    scale=st.booleans(),
    x=st.floats(-3000, 3000) | st.integers(-3, 3),
)
def test_masses_and_losses_equal_the_definitions(low, span, bins, scale, x):
    support, points = (
        us.Support(low, low + span, bins, scale=scale),
        np.linspace(low, low + span, bins),
    )

    def h(x):
        return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + 0.001 * x if scale else x

    target = np.clip(h(x), low, low + span)
    expected = np.maximum(1 - abs(points - target) / (points[1] - points[0]), 0)
    np.testing.assert_allclose(support.encode(float(x)), expected, atol=1e-9)
    assert h(support.decode(expected)) == pytest.approx(target, abs=1e-9)
    logits = torch.from_numpy(np.random.default_rng(bins).normal(size=bins) * 300)
    loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(expected))
    assert support.cross_entropy(logits, float(x)).item() == pytest.approx(loss.item(), abs=1e-5)


def test_an_impossible_bin_costs_only_if_it_has_mass(array):
    losses = us.Support(0, 2, 3, scale=False).cross_entropy(
        array([[0, -np.inf, 0]] * 2), array([0, 0.5])
    )
    assert losses.tolist() == pytest.approx([math.log(2), math.inf])


def test_encoding_is_differentiable_at_zero(gradient):
    assert gradient(lambda x: SUPPORT.decode(SUPPORT.encode(x)).sum(), [0, -7, 2]) == pytest.approx(
        1, rel=1e-4
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda s: s.cross_entropy(np.zeros((2048, 6, 9, 24), "f4"), np.zeros(2048)),
            r"extra axes \(6, 9\).*flatten",
        ),
        (lambda s: s.cross_entropy(np.zeros((5, 24)), np.zeros((5, 1))), r"shape \(5, 1, 24\)"),
        (lambda s: s.cross_entropy(np.zeros((5, 23)), np.zeros(5)), r"shape \(5, 24\)"),
        (lambda s: s.decode(np.zeros((24, 5))), r"must be \[\.\.\., 24\]"),
        (lambda s: s.encode("one"), "must hold numbers"),
        (lambda s: us.Support(1, 1, 5), "low must be under high"),
        (lambda s: us.Support(0, 1, 1), "bins must be from 2"),
    ],
)
def test_bad_shapes_name_their_cause(call, message):
    with pytest.raises(us.InputError, match=message):
        call(us.Support(-1, 1, 24))
