"""RLax's GAE, jitted and mapped over environments, on data that is already in JAX."""

from functools import partial

import jax
import rlax
import workloads as w

PACKAGES = ("rlax", "jax")
jax.config.update("jax_cpu_enable_async_dispatch", False)


@jax.jit
@partial(jax.vmap, in_axes=1, out_axes=1)
def _estimate(rew, value, done):
    advantage = rlax.truncated_generalized_advantage_estimation(
        rew, w.GAMMA * ~done, w.LAMBDA, value
    )
    return advantage, advantage + value[:-1]


def gae(sizes):
    def step(rew, value, done):
        advantage, returns = _estimate(rew, value, done)
        return advantage, returns.block_until_ready()

    return {size: partial(step, **jax.device_put(w.rollout(size))) for size in sizes}
