"""Random writers, resets, eviction and priority updates, checked against `model`."""

from itertools import product

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from model import DESIRED, Episode, Step, fresh, goal_reached, goal_reward, observation

import unspool as us

GAMMA, ALPHA, BETA = 0.5, 0.7, 0.6
HINDSIGHTS = [None, *product(["future", "final", "episode"], ["stored", goal_reached])]
COMBINATIONS = list(product([1, 3], [1, 2, 4], [False, True], HINDSIGHTS))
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
        self.writer = machine.buffer.writer(num_envs=num_envs, autoreset=mode, stacked=self.stacked)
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
        self.samplers = {options: self.sampler(self.buffer, options) for options in COMBINATIONS}
        self.priorities = {}  # by the samplers' stack, then by id
        self.new_writer(num_envs, mode, seed)

    def sampler(self, source, options):
        n_step, stack, prioritized, hindsight = options
        return us.Transitions(
            source,
            n_step=n_step,
            gamma=GAMMA,
            stack=stack,
            priority=us.Prioritized(ALPHA, BETA, eps=0.01) if prioritized else None,
            hindsight=hindsight
            and us.Hindsight(
                goal_reward, strategy=hindsight[0], terminated=hindsight[1], ratio=0.7
            ),
            seed=0,
        )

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
        self.buffer.add_episode(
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

    @precondition(lambda self: self.located)
    @rule(seed=SEEDS)
    def update_priorities(self, seed):
        rng = np.random.default_rng(seed)
        ids, values = self.some_ids(rng), rng.choice([0, 0.5, 2, 7], 12) * rng.random()
        for stack in (1, 2, 4):
            known, anchors = self.priorities[stack], self.anchors(stack)
            for id_, value in zip(ids, values, strict=True):
                if id_ in anchors:
                    known[id_], known["largest"] = value, max(known["largest"], value)
        for options, sampler in self.samplers.items():
            if options[2]:
                sampler.update_priorities(ids, values)

    def anchors(self, stack, episodes=None):
        """The ids of the transitions whose frames all survive."""
        extra = max(stack - (self.stacked or 1), 0)
        return {
            episode.steps[t].id
            for episode in (self.live() if episodes is None else episodes)
            for t in episode.transitions()
            if episode.first == 0 or t - extra >= episode.first
        }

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
        for stack in (1, 2, 4):
            known = self.priorities.setdefault(stack, {"largest": 1.0})
            for id_ in self.located:
                known.setdefault(id_, known["largest"])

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

    @rule()
    def sample_with_every_combination(self):
        for options, sampler in self.samplers.items():
            self.check_draw(sampler, options, self.anchors(options[1]), self.priorities[options[1]])

    @rule(options=st.sampled_from(COMBINATIONS), seed=SEEDS)
    def sample_a_view(self, options, seed):
        live, rng = self.live(), np.random.default_rng(seed)
        chosen = rng.permutation(len(live))[: rng.integers(len(live) + 1)]
        anchors = self.anchors(options[1], [live[i] for i in chosen])
        sampler = self.sampler(self.buffer.select(chosen), options)
        self.check_draw(sampler, options, anchors, dict.fromkeys(anchors, 1.0))

    @rule(options=st.sampled_from(COMBINATIONS), size=st.integers(1, 30))
    def epoch_and_chosen_anchors(self, options, size):
        sampler, anchors = self.samplers[options], self.anchors(options[1])
        if not anchors:
            return
        batches = list(sampler.epoch(size))
        assert sorted(id_ for batch in batches for id_ in batch["id"]) == sorted(anchors)
        self.check_rows(batches[0], options, dict.fromkeys(anchors, 1.0))
        ids, live = batches[-1]["id"], [id(episode) for episode in self.live()]
        places = [(live.index(id(e)), t - e.first) for e, t in map(self.located.get, ids)]
        batch = sampler.at(*np.transpose(places))
        assert batch["id"].tolist() == ids.tolist()
        self.check_rows(batch, options, self.priorities[options[1]])

    def check_draw(self, sampler, options, anchors, priorities):
        if not anchors:
            with pytest.raises(us.EmptyError):
                sampler.sample(1)
            return
        batch = sampler.sample(6)
        assert set(batch["id"]) <= anchors
        self.check_rows(batch, options, priorities)

    def check_rows(self, batch, options, priorities):
        n_step, stack, prioritized, hindsight = options
        size = stack if stack > 1 else self.stacked
        keys = {"obs", "action", "reward", "next_obs", "terminated", "discount", "id", "note"}
        optional = {"mask": size, "weight": prioritized, "relabelled": hindsight}
        assert set(batch) == keys | {key for key, present in optional.items() if present}
        if prioritized:
            weights = np.array([priorities[id_] + 0.01 for id_ in batch["id"]]) ** (-ALPHA * BETA)
            np.testing.assert_allclose(batch["weight"], weights / weights.max(), rtol=1e-5)
        for i, id_ in enumerate(batch["id"]):
            episode, t = self.located[id_]
            goal = None
            if hindsight and batch["relabelled"][i]:
                goal = batch["obs"]["desired_goal"][i].max()
                assert goal in episode.goals(t, hindsight[0])
            stored_endings = not hindsight or hindsight[1] == "stored"
            *targets, after = episode.transition(t, n_step, GAMMA, goal, stored_endings)
            assert [batch[key][i] for key in ("reward", "discount", "terminated")] == targets
            assert batch["action"][i] == episode.steps[t].action
            assert batch["note"][i] == episode.steps[t].note
            for side, step in (("obs", t), ("next_obs", after)):
                expected = observation(episode.stack(step, size))
                expected["desired_goal"][...] = DESIRED if goal is None else goal
                assert {k: v[i].tolist() for k, v in batch[side].items()} == {
                    k: v.tolist() for k, v in expected.items()
                }
                if size:
                    real = [step - k >= 0 for k in range(size)][::-1]
                    assert batch["mask"][side][i].tolist() == real


TestBuffer = BufferMachine.TestCase
TestBuffer.settings = settings(stateful_step_count=40)
