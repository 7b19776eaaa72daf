"""Flashbax, called from Python: one jitted call per operation, donated and blocked on.

Flashbax knows nothing of episodes. Its windows cross their ends, and the n-step
and frame-stack steps here are our own few lines, jitted with its sampler.
"""

from functools import partial
from itertools import cycle

import flashbax as fbx
import jax
import jax.numpy as jnp
import numpy as np
import workloads as w

PACKAGES = ("flashbax", "jax")
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _load(buffer, data, lead=1):
    """A full state from ``data``, which has ``lead`` leading axes."""
    state = buffer.init({k: jnp.asarray(v[(0,) * lead]) for k, v in data.items()})
    return jax.block_until_ready(jax.jit(buffer.add, donate_argnums=0)(state, data))


def _items(steps, batch):
    return fbx.make_item_buffer(steps, batch, batch, add_batches=True)


def _generator(size):
    return "rbg" if size <= 256 else "threefry2x32"  # whichever measured faster on the CPU


def _sampler(buffer, state, size, finish=lambda experience: experience):
    impl = _generator(size)

    @jax.jit
    def sample(state, key):
        key, subkey = jax.random.split(jax.random.wrap_key_data(key, impl=impl))
        return jax.random.key_data(key), finish(buffer.sample(state, subkey).experience)

    key = jax.random.key_data(jax.random.key(0, impl=impl))

    def step():
        nonlocal key
        key, batch = sample(state, key)
        key.block_until_ready()  # the outputs of one call become ready together
        return batch

    return step


def _windows(data, sizes, length, finish=lambda experience: experience):
    def buffer(batch):
        return fbx.make_trajectory_buffer(1, batch, length, 1, length, None, len(data["act"]))

    state = _load(buffer(1), {k: v[None] for k, v in data.items()}, lead=2)
    return {n: _sampler(buffer(n), state, n, finish) for n in sizes}


def _alive(done):
    """Which steps of a window belong to the episode that it starts in."""
    return jnp.cumsum(done, axis=1) - done == 0


def _add(sizes, convert):
    def adder(envs):
        buffer = _items(w.CAPACITY, 256)
        state, write = _load(buffer, w.transitions()), jax.jit(buffer.add, donate_argnums=0)
        steps = cycle([convert(step) for step in w.env_steps(envs)])

        def step():
            nonlocal state
            state = write(state, next(steps))
            state.current_index.block_until_ready()

        return step

    return {n: adder(n) for n in sizes}


def add__from_numpy(sizes):
    return _add(sizes, dict)


def add__from_jax(sizes):
    return _add(sizes, jax.device_put)


def uniform__pairs(sizes):
    """As make_flat_buffer does: next_obs is not stored, but read from the next step."""
    data = w.transitions()
    del data["next_obs"]
    return _windows(data, sizes, 2)


def uniform__items(sizes):
    state = _load(_items(w.CAPACITY, 1), w.transitions())
    return {n: _sampler(_items(w.CAPACITY, n), state, n) for n in sizes}


def nstep(sizes):
    def finish(x):
        alive = _alive(x["done"])
        rows, steps = jnp.arange(len(alive)), alive.sum(axis=1)
        return {
            "obs": x["obs"][:, 0],
            "act": x["act"][:, 0],
            "rew": (x["rew"] * alive) @ w.GAMMA ** jnp.arange(w.N_STEP),
            "next_obs": x["next_obs"][rows, steps - 1],
            "done": x["done"][rows, steps - 1],
            "discount": w.GAMMA**steps,
        }

    return _windows(w.transitions(), sizes, w.N_STEP, finish)


def train(sizes):
    """The add and the sample are fused in one jitted call."""
    impl = _generator(w.TRAIN_BATCH)

    def stepper(envs):
        buffer, steps = _items(w.CAPACITY, w.TRAIN_BATCH), cycle(w.env_steps(envs))
        state = _load(buffer, w.transitions())
        key = jax.random.key_data(jax.random.key(0, impl=impl))

        @partial(jax.jit, donate_argnums=0)
        def add_and_sample(state, key, data):
            state = buffer.add(state, data)
            key, subkey = jax.random.split(jax.random.wrap_key_data(key, impl=impl))
            return state, jax.random.key_data(key), buffer.sample(state, subkey).experience

        def step():
            nonlocal state, key
            state, key, batch = add_and_sample(state, key, next(steps))
            key.block_until_ready()
            return batch

        return step

    return {n: stepper(n) for n in sizes}


def _per(sizes, device, adding=False):
    def stepper(size):
        n = w.TRAIN_BATCH if adding else size
        buffer = fbx.make_prioritised_item_buffer(
            w.CAPACITY, n, n, add_batches=True, priority_exponent=w.ALPHA, device=device
        )
        update = jax.jit(buffer.set_priorities, donate_argnums=0)
        state = _load(buffer, w.transitions())
        state = update(state, np.arange(w.CAPACITY), w.priorities(w.CAPACITY))
        key, new = jax.random.PRNGKey(0), jnp.asarray(w.priorities(n))

        @jax.jit
        def sample(state, key):
            key, subkey = jax.random.split(key)
            batch = buffer.sample(state, subkey)
            weight = batch.probabilities**-w.BETA
            return key, batch.indices, (batch.experience, weight / weight.max())

        write, steps = jax.jit(buffer.add, donate_argnums=0), cycle(w.env_steps(size))

        def step():
            nonlocal state, key
            if adding:
                state = write(state, next(steps))
            key, indices, batch = sample(state, key)
            state = update(state, indices, new)
            state.current_index.block_until_ready()
            return batch

        return step

    return {n: stepper(n) for n in sizes}


def per__cpu_tree(sizes):
    return _per(sizes, "cpu")


def per__gpu_tree(sizes):
    """Still on the CPU; ``device`` only picks the algorithm that updates the tree."""
    return _per(sizes, "gpu")


def train_per__cpu_tree(sizes):
    return _per(sizes, "cpu", adding=True)


def train_per__gpu_tree(sizes):
    return _per(sizes, "gpu", adding=True)


def atari(sizes):
    """Windows of five frames, cut in two. Stacks run across episode starts."""
    episodes = list(w.atari_episodes())
    data = {k: np.concatenate([e[k] for e in episodes]) for k in ("act", "rew", "done")}
    data["obs"] = np.concatenate([e["frames"][w.STACK - 1 : -1] for e in episodes])

    def finish(x):
        scalars = {k: x[k][:, w.STACK - 1] for k in ("act", "rew", "done")}
        return {"obs": x["obs"][:, :-1], "next_obs": x["obs"][:, 1:], **scalars}

    return _windows(data, sizes, w.STACK + 1, finish)


def seq(sizes):
    return _windows(w.sequences(), sizes, w.WINDOW)


def muzero(sizes):
    span = w.UNROLL + 1
    ahead = np.arange(span)[:, None] + np.arange(w.TD_STEPS)

    def finish(x):
        alive = _alive(x["done"])
        rew, value = x["rew"] * alive, x["value"] * alive
        returns = rew[:, ahead] @ w.GAMMA ** jnp.arange(w.TD_STEPS)
        return {
            "obs": x["obs"][:, 0],
            "act": (x["act"] * alive)[:, : w.UNROLL],
            "rew": rew[:, : w.UNROLL],
            "value": returns + w.GAMMA**w.TD_STEPS * value[:, w.TD_STEPS :],
            "policy": x["policy"][:, :span] * alive[:, :span, None],
            "mask": alive[:, :span],
        }

    return _windows(w.games(), sizes, span + w.TD_STEPS, finish)
