"""Every refusal names its cause, and leaves the store as it was."""

import copy
import pickle
from itertools import product

import numpy as np
import pytest
from helpers import add, contents
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import unspool as us

N = 3


def step(t, **changes):
    values = {
        "obs": {"pos": np.full((N, 4), t, np.float32), "cell": np.full(N, t, np.uint8)},
        "action": np.zeros((N, 2), np.int64),
        "reward": np.ones(N),
        "next_obs": {
            "pos": np.full((N, 4), t + 1, np.float32),
            "cell": np.full(N, t + 1, np.uint8),
        },
        "terminated": np.zeros(N, bool),
        "truncated": np.zeros(N, bool),
        "value": np.zeros(N),
    }
    for name, value in changes.items():
        *parents, key = name.split("__")
        node = values[parents[0]] if parents else values
        node[key] = value
        if value is ...:
            del node[key]
    return values


def started(calls=3):
    buffer = us.Buffer(12)
    writer = buffer.writer(num_envs=N, autoreset="same_step")
    for t in range(calls):
        writer.add(**step(t))
    return buffer, writer


def spoiled(shape, value, dtype=np.float32):
    array = np.zeros(shape, dtype)
    array.flat[-1] = value
    return array


ENDS = spoiled(N, True, bool)
BAD_STEPS = [
    ({"reward": 1.0}, r"'reward' must have shape \(3,\), got \(\)"),
    ({"reward": np.ones((1, N))}, r"'reward' must have shape \(3,\), got \(1, 3\)"),
    ({"value": np.ones((N, 1))}, r"'value' must have shape \(3,\), got \(3, 1\)"),
    ({"obs__pos": np.ones(4, np.float32)}, r"'obs/pos' must have shape \(3, 4\), got \(4,\)"),
    ({"action": np.zeros((2, N), np.int64)}, r"'action' must have shape \(3, 2\), got \(2, 3\)"),
    ({"terminated": False}, r"'terminated' must have shape \(3,\)"),
    ({"action": np.full((N, 2), 0.9)}, "'action' is stored as int64, which cannot hold 0.9"),
    ({"next_obs__cell": [1, 2, 300]}, r"'next_obs/cell'.*cannot hold 300 \(at index \[2\]\)"),
    ({"next_obs__cell": np.array([1, 2, -1])}, "cannot hold -1"),
    ({"next_obs__pos": spoiled((N, 4), 1e300, float)}, r"cannot hold 1e\+300"),
    ({"value": np.array([0, 0, 2**53 + 1])}, "'value' is stored as float64, which cannot hold"),
    ({"truncated": np.array([0, 0, 2])}, "'truncated' is stored as bool, which cannot hold 2"),
    ({"action": [["a", "b"]] * N}, "'action' must hold int64, got text"),
    ({"action": None}, "'action' must hold booleans, integers, floats or text, got NoneType"),
    ({"action": [[0, 0], [0], [0, 0]]}, "'action' is not one array"),
    ({"value": np.zeros(N, complex)}, "got complex128"),
    ({"value": ...}, "'value' is missing"),
    ({"value": ..., "vaule": np.zeros(N)}, "'value' is missing, and 'vaule' is not a field"),
    ({"obs__cell": ...}, "'obs/cell' is missing"),
    ({"next_obs__extra": np.zeros(N)}, "next_obs: 'obs/extra' is not a field"),
    ({"obs": np.zeros((N, 4))}, "'obs' is not a field"),
    ({"obs__pos": spoiled((N, 4), np.nan)}, r"'obs/pos' holds nan \(at index \[2, 3\]\)"),
    ({"next_obs__pos": spoiled((N, 4), -np.nan)}, r"'next_obs/pos' holds nan.*allow_nan"),
    ({"value": spoiled(N, np.nan, float)}, "'value' holds nan"),
    ({"reward": spoiled(N, np.nan, float)}, "'reward' holds nan"),
    ({"reward": spoiled(N, -np.inf)}, "'reward' must be finite, got -inf"),
    ({"reward": spoiled(N, np.inf, float)}, "'reward' must be finite, got inf"),
    ({"terminated": ENDS}, r"environment 2 ended an episode in same-step mode.*final_obs"),
    ({"truncated": ENDS, "info": {"final_obs": [None] * N}}, "environment 2 ended"),
    (
        {"truncated": ENDS, "info": {"final_obs": [0, 0, {"pos": [np.nan] * 4, "cell": 0}]}},
        "environment 2's final_obs 'obs/pos' holds nan",
    ),
]


@pytest.mark.parametrize(("changes", "message"), BAD_STEPS)
def test_bad_step_is_refused_and_the_episode_goes_on(changes, message):
    buffer, writer = started()
    before = contents(buffer)
    with pytest.raises(us.InputError, match=message):
        writer.add(**step(3, **changes))
    assert contents(buffer) == before
    writer.add(**step(3))
    untroubled, _writer = started(4)
    assert contents(buffer) == contents(untroubled)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 67])
def test_nan_is_found_in_every_place_and_nothing_else_is(dtype, width):
    writer, limits = us.Buffer(9).writer(), np.finfo(dtype)
    for value in (0, np.inf, -np.inf, limits.max, limits.min, limits.smallest_subnormal):
        writer.add(0, np.full(width, value, dtype), 0.0, 0, False, False)
    quietest = (np.array(np.inf, dtype).view(f"u{limits.bits // 8}") + 1).view(dtype)
    for place, nan in product(range(width), (np.nan, -np.nan, quietest)):
        action = np.zeros(width, dtype)
        action[place] = nan
        with pytest.raises(us.InputError, match=rf"holds nan \(at index \[{place}\]\)"):
            writer.add(0, action, 0.0, 0, False, False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": np.ones((N, 1))}, "reward must be one number per step"),
        ({"value": np.ones((1, N))}, r"'value' must have shape \(3, 3\), got \(1, 3\)"),
        ({"value": spoiled(N, np.nan, np.float16)}, "'value' holds nan"),
        ({"next_obs__pos": spoiled((N, 4), np.nan)}, "holds nan"),
        ({"mask": np.ones(N)}, "batches use the key 'mask'"),
        ({"id": np.ones(N)}, "batches use the key 'id'"),
        ({"discount": np.ones(N)}, "batches use the key 'discount'"),
        ({"obs": {0: np.ones(N)}}, "keys must be non-empty strings, got 0 in 'obs'"),
        ({"value": {}}, "'value' must hold .* got dict"),
        ({"terminated": ENDS}, "final_obs"),
    ],
)
def test_refused_first_write_leaves_no_schema(changes, message):
    buffer, writer = started(0)
    with pytest.raises(us.InputError, match=message):
        writer.add(**step(0, **changes))
    assert contents(buffer) == contents(us.Buffer(12))
    writer.add([1, 2, 3], [0] * N, [0] * N, [4, 5, 6], [False] * N, [False] * N)
    assert list(buffer.schema) == ["obs", "action", "reward"]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"obs": [0, 1, 2]}, {}, r"episode 1: 'obs' has 3 rows, but the 3 steps.*final_obs=False"),
        ({}, {"final_obs": False}, "'obs' has 4 rows"),
        ({"reward": [1, 1]}, {}, "'reward' has 2 rows"),
        ({"reward": 1}, {}, "'reward' must have a row per step"),
        ({"reward": [1, np.nan, 1]}, {}, r"'reward' holds nan \(at index \[1\]\)"),
        ({"obs": [0], "action": [], "reward": []}, {}, "has no steps"),
        ({"actions": [0] * 3}, {}, "'actions' is not a field"),
        ({}, {"end": "done"}, "end must be one of 'terminated', 'truncated', 'cut'"),
        ({}, {"final": {"value": 0}}, "'value' is not a field"),
        ({}, {"final": {"action": [0, 0]}}, r"final 'action' must have shape \(\)"),
        ({}, {"final": {"obs": 0}}, "last row of `obs`"),
    ],
)
def test_bad_episode_is_refused_and_evicts_nothing(changes, options, message):
    buffer = add(us.Buffer(4), range(4))
    before, fields = contents(buffer), {"obs": range(4), "action": [0] * 3, "reward": [1] * 3}
    with pytest.raises(us.InputError, match=message):
        buffer.add_episode(fields | changes, **{"end": "cut", **options})
    assert contents(buffer) == before


@pytest.mark.parametrize(
    ("ids", "fields", "message"),
    [
        ([0, 1], {"action": [5, 5], "reward": [5, np.inf]}, "'reward' must be finite"),
        ([0, 1], {"action": 5}, r"must have shape \(2,\), got \(\)"),
        ([0, 1], {"acton": [5, 5]}, "'acton' is not a field"),
        ([0, 77], {"action": [5, 5]}, "id 77"),
        ([0, -5], {"action": [5, 5]}, "id -5"),
        ([True, False], {"action": [5, 5]}, "ids must be integers, got bool"),
        (np.array([2**64 - 1], np.uint64), {"action": [5]}, "must fit int64"),
    ],
)
def test_bad_update_is_refused_whole(ids, fields, message):
    buffer = add(us.Buffer(9), range(4))
    before = contents(buffer)
    with pytest.raises(us.InputError, match=message):
        buffer.update(ids, **fields)
    assert contents(buffer) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: us.Buffer(0), ValueError, "capacity must be at least 2"),
        (lambda b: us.Buffer(2.5), TypeError, "capacity must be an integer"),
        (lambda b: us.Buffer(10**15), MemoryError, "cannot fit in this machine's"),
        (lambda b: us.Buffer(10**400), MemoryError, "cannot fit"),
        (lambda b: us.Buffer(10**8, schema={"obs": us.Field(10**6)}), MemoryError, "400.0 TB"),
        (lambda b: us.Buffer(9, schema={"obs": 4}), TypeError, "'obs' must be a Field"),
        (
            lambda b: add(us.Buffer(9, allow_nan="value"), [0, 1]),
            KeyError,
            "allow_nan names 'value'",
        ),
        (lambda b: us.Field(3, object), TypeError, "not object"),
        (lambda b: b.writer(num_envs=4), ValueError, "pass `autoreset=`"),
        (lambda b: b.writer(num_envs=4, autoreset="auto"), ValueError, "autoreset must be one of"),
        (lambda b: b.writer(num_envs=5, autoreset="disabled"), ValueError, "takes 10 observations"),
        (lambda b: b.writer(4), TypeError, "give a count as `num_envs=`"),
        (lambda b: b.episode(1), IndexError, "no episode 1 among 1"),
        (lambda b: b.episode(0, ["typo"]), KeyError, "names 'typo', but the fields are 'obs'"),
        (lambda b: b.select([0, -1]), ValueError, "twice"),
        (lambda b: b.select([True, False]), ValueError, r"mask needs shape \(1,\)"),
        (lambda b: b.rename({"typo": "x"}), KeyError, "rename names 'typo'"),
        (lambda b: b.rename({"action": "reward"}), KeyError, "two fields are named 'reward'"),
        (lambda b: b.rename({"action": "id"}), KeyError, "batches use the key 'id'"),
        (lambda b: b.rename({"obs": "obs/a", "action": "obs/b"}), KeyError, "final observation"),
        (lambda b: us.Transitions([]), TypeError, "source must be a Buffer"),
        (lambda b: us.Transitions(b, n_step=0), ValueError, "n_step must be from 1"),
        (lambda b: us.Transitions(b, gamma=np.nan), ValueError, "gamma must be from 0 to 1"),
        (lambda b: us.Transitions(b, priority=True), TypeError, "must be a Prioritized"),
        (lambda b: us.Transitions(b, seed=-1), ValueError, "seed must be at least 0"),
        (lambda b: us.Transitions(b).sample(0), ValueError, "batch size must be at least 1"),
        (lambda b: us.Transitions(b).sample(10**14), MemoryError, "a batch of"),
        (lambda b: us.Transitions(b).at([0], [3]), IndexError, "steps 0 to 2, not step 3"),
        (lambda b: us.Transitions(b).at([0], [-1]), IndexError, "not step -1"),
        (lambda b: us.Transitions(b).at([0], [0, 1]), ValueError, "of one length"),
        (lambda b: us.Transitions(b).epoch(2, start=3), ValueError, "start must be from 0 to 2"),
        (lambda b: us.Transitions(b).update_priorities([0], [1]), ValueError, "no priorities"),
        (lambda b: us.Transitions(b.rename({"reward": "r"})).sample(1), KeyError, "'reward'"),
        (lambda b: us.Prioritized(alpha=-1), ValueError, "alpha must be from 0"),
        (lambda b: us.Hindsight(None), TypeError, "reward must be a function"),
        (lambda b: us.Hindsight(min, strategy="past"), ValueError, "strategy must be one of"),
        (lambda b: us.Hindsight(min, terminated=True), ValueError, "'stored'"),
        (lambda b: copy.copy(b.writer()), TypeError, "writer cannot be copied"),
        (pickle.dumps, TypeError, "cannot be pickled"),
        (lambda b: copy.deepcopy(us.Transitions(b)), TypeError, "deep-copied"),
    ],
)
def test_errors_derive_from_ours_and_from_the_fitting_built_in(call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(add(us.Buffer(9), range(4)))
    assert isinstance(raised.value, us.UnspoolError)


@pytest.mark.parametrize("priority", [None, us.Prioritized()])
@pytest.mark.parametrize("call", [lambda s: s.sample(1), lambda s: s.epoch(1)])
def test_empty_source_is_refused_until_it_has_steps(priority, call):
    buffer = us.Buffer(9)
    replay = us.Transitions(buffer, priority=priority)
    for sampler in (
        replay,
        us.Transitions(add(us.Buffer(9), [0, 1]).select([]), priority=priority),
    ):
        with pytest.raises(us.EmptyError, match="empty"):
            call(sampler)
    add(buffer, [5, 6])
    assert replay.sample(1)["obs"].tolist() == [5]


def test_capacity_that_cannot_fit_is_refused_at_the_first_write():
    buffer, frame = us.Buffer(10**8), np.zeros((1000, 1000), np.uint8)
    with pytest.raises(us.CapacityError, match=r"1,000,024 bytes per observation.*at most"):
        buffer.writer().add(frame, 0, 0.0, frame, False, False)
    assert not buffer.schema


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.binary(max_size=3)
    | arrays.arrays(arrays.scalar_dtypes(), st.sampled_from([(), (0,), (N,), (N, 2), (N, 4)])),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner, inner)
        | st.dictionaries(st.sampled_from(["pos", "cell", "final_obs", ""]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(
    st.sampled_from([*step(0), "info", "obs__pos", "next_obs__cell"]), JUNK, st.sampled_from([0, 1])
)
def test_any_value_in_a_step_is_stored_or_cleanly_refused(name, junk, calls):
    buffer, writer = started(calls)
    writer._patience = 9  # the compiled route would build a kernel for each type
    before = contents(buffer)
    try:
        writer.add(**step(calls, **{name: junk}))
    except us.UnspoolError:
        assert contents(buffer) == before
    else:
        assert len(us.Transitions(buffer).sample(4)["id"]) == 4


CALLS = [
    lambda b, x: b.episode(x),
    lambda b, x: b.episode(0, x),
    lambda b, x: len(b.select(x)),
    lambda b, x: b.rename(x).episode(0),
    lambda b, x: b.rename({"action": x}).episode(0),
    lambda b, x: b.update(x, reward=x),
    lambda b, x: b.add_episode(x, end="cut"),
    lambda b, x: us.Buffer(9).add_episode({"obs": x, "action": x}, end="cut", final_obs=False),
    lambda b, x: b.add_episode(b.episode(0), end="cut", final=x),
    lambda b, x: b.add_episode(b.episode(0), end="cut", final_obs=x),
    lambda b, x: b.writer(x),
    lambda b, x: b.writer(num_envs=x, autoreset=x, stacked=x, keep_info=x),
    lambda b, x: us.Buffer(9, schema=x, allow_nan=x),
    lambda b, x: us.Field(x),
    lambda b, x: us.Transitions(b, n_step=x, seed=x).sample(2),
    lambda b, x: us.Transitions(b, stack=x).sample(2),
    lambda b, x: us.Transitions(b).at(x, x),
    lambda b, x: list(us.Transitions(b).epoch(x, number=x)),
    lambda b, x: us.Transitions(b, priority=us.Prioritized()).update_priorities(x, x),
    lambda b, x: us.Transitions(b, priority=us.Prioritized(x, x, x)).sample(2),
]


@pytest.mark.parametrize("call", CALLS)
@given(junk=JUNK)
def test_any_argument_works_or_is_cleanly_refused(call, junk):
    buffer = add(us.Buffer(9), range(4))
    before = contents(buffer)
    try:
        call(buffer, junk)
    except us.UnspoolError:
        assert contents(buffer) == before
