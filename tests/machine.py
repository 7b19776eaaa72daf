"""Random writers, resets, eviction and write-backs on a buffer, and on `model` beside it."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from model import Episode, Step, fresh, observation

import unspool as us

SEEDS = st.integers(0, 2**32)
WRITERS = {
    "num_envs": st.sampled_from([None, 1, 2, 3]),
    "mode": st.sampled_from(["disabled", "next_step", "same_step"]),
    "seed": SEEDS,
}


def first_stack(rng, stacked):
    """A new episode, whose early frames repeat its first, are blank, or are frames of their own."""
    frame, size = fresh(), (stacked or 1) - 1
    lead = [[frame] * size, [0.0] * size, [fresh() for _ in range(size)]][rng.integers(3)]
    return Episode(lead, [frame])


class Environments:
    """Simulated environments behind one writer, in one of Gymnasium's conventions."""

    def __init__(self, machine, num_envs, mode, rng):
        self.machine, self.batched, self.mode = machine, num_envs is not None, mode
        # Once a buffer holds stacks, it takes single frames too.
        self.stacked = None if machine.episodes and rng.random() < 0.4 else machine.stacked
        self.writer = machine.target().writer(
            num_envs=num_envs, autoreset=mode, stacked=self.stacked
        )
        self.current = [first_stack(rng, self.stacked) for _ in range(num_envs or 1)]

    def stack(self, episode):
        return episode.stack(len(episode.frames) - 1, self.stacked)

    def reset(self, env, rng):
        if self.current[env].end == "open":
            self.current[env].end = "cut"
        self.current[env] = first_stack(rng, self.stacked)

    def step(self, rng, ending_rate):
        rows, finals = [], [None] * len(self.current)
        for env, episode in enumerate(self.current):
            obs, flags = self.stack(episode), [False, False]
            step = Step(fresh(), float(rng.integers(-4, 5)), fresh())
            if episode.end != "open":  # the filler call of next-step mode
                self.reset(env, rng)
            else:
                if not episode.steps:
                    self.machine.episodes.append(episode)
                episode.steps.append(step)
                episode.frames.append(fresh())
                if rng.random() < ending_rate:
                    flags = [[True, False], [False, True], [True, True]][rng.integers(3)]
                    episode.end = "terminated" if flags[0] else "truncated"
                    if self.mode == "same_step":
                        finals[env] = observation(self.stack(episode))
                        self.reset(env, rng)
            rows.append(
                (obs, step.action, step.reward, self.stack(self.current[env]), *flags, step.note)
            )
            if self.mode == "disabled" and any(flags):
                self.reset(env, rng)
        self.machine.written += len(rows)
        columns = map(np.array, zip(*rows, strict=True)) if self.batched else rows[0]
        obs, action, reward, next_obs, terminated, truncated, note = columns
        info = {"final_obs": finals if self.batched else finals[0]} if any(finals) else {}
        step = observation(obs), action, reward, observation(next_obs), terminated, truncated
        self.writer.add(*step, info, note=note)


class BufferMachine(RuleBasedStateMachine):
    @initialize(
        capacity=st.sampled_from([12, 13, 31, 70, 150, 400]),
        stacked=st.sampled_from([None, 1, 3]),
        **WRITERS,
    )
    def start(self, capacity, stacked, num_envs, mode, seed):
        self.buffer, self.stacked = us.Buffer(capacity), stacked
        self.episodes, self.writers, self.written = [], [], 0
        self.located = {}  # id: (episode, step)
        self.new_writer(num_envs, mode, seed)
        self.make_samplers(np.random.default_rng([seed, capacity, num_envs or 0]))

    def target(self):
        return self.buffer

    def live(self):
        return [episode for episode in self.episodes if episode.first < len(episode.steps)]

    @precondition(lambda self: len(self.writers) < 3)
    @rule(**WRITERS)
    def new_writer(self, num_envs, mode, seed):
        self.writers.append(Environments(self, num_envs, mode, np.random.default_rng(seed)))

    @precondition(lambda self: self.writers)
    @rule(seed=SEEDS, calls=st.sampled_from([1, 2, 7, 40]), rate=st.sampled_from([0, 0.1, 0.6]))
    def step(self, seed, calls, rate):
        rng = np.random.default_rng(seed)
        shares = rng.dirichlet([0.4] * len(self.writers))
        for _ in range(calls):
            self.writers[rng.choice(len(shares), p=shares)].step(rng, rate)

    @precondition(lambda self: self.writers)
    @rule(seed=SEEDS)
    def unannounced_reset(self, seed):
        rng = np.random.default_rng(seed)
        environments = self.writers[rng.integers(len(self.writers))]
        environments.reset(rng.integers(len(environments.current)), rng)
        environments.step(rng, 0.2)

    @precondition(lambda self: self.writers)
    @rule(seed=SEEDS, close=st.booleans())
    def announced_reset(self, seed, close):
        rng = np.random.default_rng(seed)
        environments = self.writers[rng.integers(len(self.writers))]
        for env in range(len(environments.current)):
            environments.reset(env, rng)
        if close:
            environments.writer.close()
            self.writers.remove(environments)
        else:
            environments.writer.cut()

    @rule(
        length=st.sampled_from([1, 2, 5, 20, 90]),
        end=st.sampled_from(["terminated", "truncated", "cut"]),
        final_obs=st.booleans(),
        seed=SEEDS,
    )
    def add_episode(self, length, end, final_obs, seed):
        rng = np.random.default_rng(seed)
        episode = first_stack(rng, self.stacked)
        episode.frames += [fresh() for _ in range(length - 1 + final_obs)]
        episode.steps = [Step(fresh(), t % 5, fresh()) for t in range(length)]
        episode.end, self.written = end, self.written + length
        obs = observation([episode.stack(t, self.stacked) for t in range(len(episode.frames))])
        fields = {
            name: [getattr(step, name) for step in episode.steps]
            for name in ("action", "reward", "note")
        }
        self.target().add_episode(
            {"obs": obs, **fields}, end=end, final_obs=final_obs, stacked=self.stacked
        )
        self.episodes.append(episode)

    def some_ids(self, rng):
        """Live ids, evicted ones, repeats and -1."""
        return rng.choice([-1, *self.located], 12)

    @precondition(lambda self: self.located)
    @rule(seed=SEEDS)
    def write_back(self, seed):
        ids = self.some_ids(np.random.default_rng(seed))
        notes = [fresh() for _ in ids]
        self.buffer.update(ids, note=notes)
        for id_, note in zip(ids, notes, strict=True):
            if id_ != -1:
                episode, t = self.located[id_]
                episode.steps[t].note = note

    @invariant()
    def holds_the_newest_part_of_each_episode(self):
        buffer, stored = self.buffer, {}
        for i in range(len(buffer.lengths)):
            data = buffer.episode(i, ["obs", "action", "reward", "note", "id"])
            stored[data["action"][-1]] = data
        for episode in self.live() + [e for e in self.episodes if e.first == len(e.steps)]:
            data = stored.pop(episode.steps[-1].action, None)
            first = len(episode.steps) - (len(data["action"]) if data else 0)
            assert first >= episode.first, "an evicted step came back"
            episode.first = first
            if data:
                self.check_episode(episode, data)
        live = self.live()
        assert not stored
        assert buffer.lengths.tolist() == [len(e.steps) - e.first for e in live]
        assert buffer.ends.tolist() == [episode.end for episode in live]
        assert buffer.final_obs.tolist() == [len(e.frames) > len(e.steps) for e in live]
        assert len(buffer) == buffer.lengths.sum() <= buffer.observations <= buffer.capacity
        # A step takes at most `stacked + 1` rows, and reserved rows at most double that.
        if 2 * self.written * ((self.stacked or 1) + 1) <= buffer.capacity:
            assert all(episode.first == 0 for episode in self.episodes)
        self.note_new_anchors()

    def check_episode(self, episode, data):
        stacks = [episode.stack(t, self.stacked) for t in range(episode.first, len(episode.frames))]
        np.testing.assert_equal(data["obs"], observation(stacks))
        steps = episode.steps[episode.first :]
        for name in ("action", "reward", "note"):
            assert data[name].tolist() == [getattr(step, name) for step in steps]
        for t, (step, id_) in enumerate(zip(steps, data["id"], strict=True), episode.first):
            assert step.id in (None, id_)
            step.id = id_
            assert self.located.setdefault(id_, (episode, t))[0] is episode, "an id was reused"
