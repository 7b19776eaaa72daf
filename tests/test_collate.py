"""`collate` and its inverse, against a plain loop, and what a model learns from a padded batch."""

import sys
from collections import defaultdict, namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import unspool as us

FORMS = {
    "plain": lambda x: x,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::2],
    "fortran": np.asfortranarray,
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "tensor": torch.from_numpy,
    "strided tensor": lambda x: torch.from_numpy(np.asfortranarray(x)),
}


@given(
    lengths=st.lists(st.integers(0, 6), min_size=1, max_size=5),
    rest=st.sampled_from([(), (3,), (0,), (2, 1, 2)]),
    dtype=st.sampled_from(["f2", "f4", "f8", "i8", "u1", "?"]),
    form=st.sampled_from(list(FORMS)),
    options=st.sampled_from(
        [{}, {"multiple": 4}, {"size": 7}, {"pad": {"a/1": 1}}, {"packed": True}]
    ),
)
def test_axis_zero_equals_a_plain_loop_and_comes_back(lengths, rest, dtype, form, options):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(1, 9, (n, *rest)).astype(dtype) for n in lengths]
    samples = [{"a": (i, FORMS[form](x))} for i, x in enumerate(arrays)]
    batch = us.collate(samples, **options)
    numbers, joined = batch["a"]
    assert type(joined) is type(numbers) is (torch.Tensor if "tensor" in form else np.ndarray)
    assert (numbers.tolist(), np.asarray(joined).dtype) == (list(range(len(lengths))), dtype)
    if "packed" in options:
        assert joined.tolist() == np.concatenate(arrays).tolist()
        assert batch["offsets"]["a/1"].tolist() == [0, *np.cumsum(lengths)]
    else:
        width = options.get("size", max(lengths) + -max(lengths) % options.get("multiple", 1))
        filler = np.full(rest, "pad" in options).tolist()
        assert joined.tolist() == [x.tolist() + [filler] * (width - len(x)) for x in arrays]
        assert batch["mask"]["a/1"].tolist() == [[t < n for t in range(width)] for n in lengths]
    back = [(sample["a"][0], sample["a"][1].tolist()) for sample in us.uncollate(batch)]
    assert back == [(i, x.tolist()) for i, x in enumerate(arrays)]


@given(
    shapes=st.lists(
        st.tuples(st.integers(1, 4), st.just(2), st.integers(1, 4), st.just(3)),
        min_size=1,
        max_size=4,
    ),
    axes=st.sampled_from([2, -2, (0, 2)]),
)
def test_several_ragged_axes(shapes, axes):
    arrays = [np.arange(1, 1 + np.prod(shape)).reshape(shape) for shape in shapes]
    batch = us.collate([{"x": x} for x in arrays], ragged={"x": axes}, pad=-1)
    assert batch["x"].shape == (len(shapes), *np.max(shapes, axis=0))
    assert (batch["mask"]["x"] == (batch["x"][..., 0] != -1)).all()
    np.testing.assert_equal(us.uncollate(batch), [{"x": x} for x in arrays])


def test_a_multiple_or_size_applies_to_the_named_axes():
    images = [
        {"image": np.ones((3, 5, 9)), "edges": np.ones((2, 2))},
        {"image": np.ones((3, 17, 2)), "edges": np.ones((1, 3))},
    ]
    batch = us.collate(
        images, ragged={"image": (1, 2), "edges": 1}, multiple={"image": 8}, size={"edges": [4]}
    )
    assert (batch["image"].shape, batch["edges"].shape) == ((2, 3, 24, 16), (2, 2, 4))
    assert us.collate(images, ragged=["image", "edges"])["mask"]["image"].shape == (2, 3, 17, 9)


def test_scalars_strings_lists_and_empty_values():
    samples = [
        {
            "task": "lift",
            "n": 1,
            "x": np.float32(0.5),
            "legal": [4, 5, 6],
            "near": [],
            "words": ["a"],
            "none": {},
        },
        {
            "none": {},
            "words": ["b", "c"],
            "near": np.ones((1, 2), "f4"),
            "legal": [7],
            "x": np.array(2, "f4"),
            "n": 2.5,
            "task": "push",
        },
    ]
    batch = us.collate(samples, pad=-1)
    assert (batch["task"], batch["n"].tolist(), batch["x"].dtype) == (
        ["lift", "push"],
        [1, 2.5],
        "f4",
    )
    assert batch["legal"].tolist() == [[4, 5, 6], [7, -1, -1]]
    assert (batch["near"].tolist(), batch["near"].dtype) == ([[[-1, -1]], [[1, 1]]], "f4")
    assert batch["words"].tolist() == [["a", ""], ["b", "c"]]
    assert list(batch["mask"]) == ["legal", "near", "words"]
    assert [(s["task"], s["words"].tolist(), s["none"]) for s in us.uncollate(batch)] == [
        ("lift", ["a"], {}),
        ("push", ["b", "c"], {}),
    ]


def test_tuples_and_bare_arrays_gain_their_masks_last():
    Pair = namedtuple("Pair", "x y")
    x, y, masks = batch = us.collate([Pair(np.ones(2), 0), Pair(np.ones(1), 1)])
    assert (x.shape, y.tolist(), masks["0"].sum()) == ((2, 2), [0, 1], 3)
    np.testing.assert_equal(us.uncollate(batch), [([1, 1], 0), ([1], 1)])
    values, offsets = batch = us.collate([[1, 2], [], [3, 4, 5]], packed=True)
    assert (len(values), offsets.tolist()) == (5, [0, 2, 2, 5])
    assert [row.tolist() for row in us.uncollate(batch)] == [[1, 2], [], [3, 4, 5]]


def test_bfloat16_and_tensors_that_track_gradients():
    samples = [
        {
            "a": torch.full((n,), 1.5, dtype=torch.bfloat16),
            "b": torch.ones(n, requires_grad=True),
            "c": torch.tensor(n),
        }
        for n in (1, 2)
    ]
    batch = us.collate(samples, pad=2)
    assert (batch["a"].dtype, batch["a"].tolist()) == (torch.bfloat16, [[1.5, 2], [1.5, 1.5]])
    assert (batch["b"].tolist(), batch["c"].tolist()) == ([[1, 2], [1, 1]], [1, 2])


def test_samples_may_have_a_mask_of_their_own():
    batch = us.collate([{"mask": np.ones(n, bool)} for n in (1, 2)], key="real", pad=7)
    assert batch["mask"].tolist() == batch["real"]["mask"].tolist() == [[True, False], [True, True]]
    assert len(us.uncollate(batch, key="real")[0]["mask"]) == 1


def test_no_reference_to_a_sample_is_kept():
    arrays = [np.ones((2, 3)), np.ones((1, 3)), np.ones((1, 3), "f4"), np.ones((4, 3))[::2]]
    before = list(map(sys.getrefcount, arrays))
    for chosen in ([0, 1], [0, 2, 1], [0, 3], [3, 0], [0, 0]):
        assert us.collate([arrays[i] for i in chosen])[1].shape == (len(chosen), 2)
    assert list(map(sys.getrefcount, arrays)) == before


def chunked(chunks, rng):
    """A sample with a state and 24 actions per chunk, and its own masks."""
    sample = {"state": rng.random((chunks, 64)), "action": rng.random((24 * chunks, 32))}
    sample |= {f"{key}_mask": np.ones(array.shape, bool) for key, array in sample.items()}
    return {key: torch.from_numpy(array) for key, array in sample.items()}


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_batches_samples_of_one_to_four_chunks(workers):
    samples = [chunked(chunks, np.random.default_rng(0)) for chunks in (4, 3, 4, 4)]
    (batch,) = DataLoader(
        samples,
        4,
        collate_fn=us.collate,
        num_workers=workers,
        multiprocessing_context="spawn" if workers else None,
    )
    assert (batch["state"].shape, batch["action"].shape) == ((4, 4, 64), (4, 96, 32))
    assert batch["mask"]["action"].sum(1).tolist() == [96, 72, 96, 96]
    assert (batch["action_mask"] == batch["mask"]["action"][..., None]).all()
    rows = torch.zeros(4, 96, requires_grad=True)
    for over, weights in (("samples", [1 / 384, 1 / 288]), ("steps", [1 / 360] * 2)):
        (gradient,) = torch.autograd.grad(
            us.masked_mean(rows, batch["mask"]["action"], over=over), rows
        )
        assert gradient[:2, 0].tolist() == pytest.approx(weights)


class BlockCausal(torch.nn.Module):
    """Each chunk's actions attend to the states of that chunk and of earlier ones."""

    def __init__(self):
        super().__init__()
        self.query, self.memory = torch.nn.Linear(32, 8), torch.nn.Linear(64, 8 + 32)

    def forward(self, state, action):
        keys, values = self.memory(state).split([8, 32], -1)
        seen = torch.arange(action.shape[1])[:, None] // 24 >= torch.arange(state.shape[1])
        return torch.nn.functional.scaled_dot_product_attention(
            self.query(action), keys, values, seen
        )


@pytest.mark.parametrize("route", ["collate", "windows"])
@pytest.mark.parametrize("pad", [0, 1000])
def test_the_gradient_of_a_padded_batch_is_the_mean_of_its_samples(route, pad):
    torch.manual_seed(0)
    rng, model = np.random.default_rng(0), BlockCausal().double()
    samples = [chunked(chunks, rng) for chunks in (4, 3, 1, 4)]

    def gradient(loss):
        return torch.cat([part.ravel() for part in torch.autograd.grad(loss, model.parameters())])

    def errors(state, action):
        state, action = torch.as_tensor(state), torch.as_tensor(action)
        return (model(state, action) - action) ** 2

    singles = [gradient(errors(s["state"][None], s["action"][None]).mean()) for s in samples]
    batch = us.collate(samples, pad=pad)
    if route == "windows":
        buffer = us.Buffer(999)
        for s in samples:
            buffer.add_episode(
                {"state": s["state"].repeat_interleave(24, 0), "action": s["action"]}, end="cut"
            )
        batch = us.Windows(buffer, {"state": range(0, 96, 24), "action": range(96)}, pad=pad).at(
            range(4), [0] * 4
        )
    loss = us.masked_mean(
        errors(batch["state"], batch["action"]), batch["mask"]["action"], over="samples"
    )
    torch.testing.assert_close(gradient(loss), torch.stack(singles).mean(0))


A, B = np.ones((2, 3)), np.ones((1, 4))


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (
            [{"x": A}, {"x": B}],
            {},
            r"axis 1 of 'x' varies: sample 0 has \(2, 3\), sample 1 has \(1, 4\).*ragged",
        ),
        ([{"x": torch.ones(2, 3)}, {"x": torch.ones(3, 2)}], {}, r"axis 1 of 'x' varies"),
        ([A] * 500 + [B], {}, r"varies: sample 0 has \(2, 3\), sample 500 has \(1, 4\);"),
        ([A, B], {"packed": True}, "axis 1 of '0' varies"),
        ([{"x": A}, {"x": 1.0}], {}, r"number of axes: sample 0 has \(2, 3\), sample 1 has \(\)"),
        ([{"x": []}, {"x": 1.0}], {}, "number of axes"),
        (
            [{"o": {"x": A}}, {"o": {}}],
            {},
            r"'o/x' is not in all: sample 0 has \(2, 3\), sample 1 lacks it",
        ),
        ([{"x": A}, {"x": A, "y": 1}], {}, "'y' is not in all"),
        ([{"x": A}, {"ex": A}], {}, "'x' is not in all"),
        ([{"x": [1]}, defaultdict(list, y=[1])], {}, "'x' is not in all"),
        ([(A, 1), (A,)], {}, "1 is not in all"),
        ([{"x": A}, A], {}, "'x' is not in all"),
        ([A, {"x": A}], {}, "sample 1: '0' must hold"),
        ([{"x": "a"}, {"x": 1}], {}, "'x' is text in some samples"),
        ([{"x": 1}, {"x": "a"}], {}, "'x' is text in some samples"),
        ([{"x": None}], {}, "sample 0: 'x' must hold .* got NoneType"),
        ([np.array([object()])], {}, "must hold booleans"),
        ([np.ma.masked_all(2)], {}, "masked entries"),
        ([np.array([2**60 + 1]), np.ones(1)], {}, "cannot hold"),
        ([{"mask": A}], {}, "the key 'mask', which the batch needs"),
        ([{"a/b": 1, "a": {"b": 1}}], {}, "two fields are named 'a/b'"),
        ([2**63 + 1, -1], {}, "cannot hold"),
        ([], {}, "one or more"),
        ([{"x": A}], {"ragged": {"y": 1}}, "ragged names 'y'"),
        ([{"x": A}], {"ragged": {"x": 2}}, "a ragged axis of 'x' must be from -2 to 1"),
        ([{"x": A}], {"size": 1}, "the size of 'x' is 1, but axis 0 needs 2"),
        ([{"x": A}], {"size": 2**39}, "cannot fit"),
        ([{"x": A}], {"multiple": 0}, "the multiple of 'x' must be"),
        ([{"x": [1]}], {"pad": 0.5}, "the pad value of 'x'.* cannot hold 0.5"),
        ([{"x": A}], {"packed": True, "multiple": 2}, "packed arrays have no padding"),
    ],
)
def test_bad_samples_name_their_cause(samples, options, message):
    with pytest.raises(us.UnspoolError, match=message):
        us.collate(samples, **options)
