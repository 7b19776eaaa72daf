"""Transitions with every combination of options, checked against `model`."""

from itertools import product

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule
from machine import SEEDS, BufferMachine
from model import DESIRED, goal_reached, goal_reward, observation

import unspool as us

GAMMA, ALPHA, BETA = 0.5, 0.7, 0.6
HINDSIGHTS = [None, *product(["future", "final", "episode"], ["stored", goal_reached])]
COMBINATIONS = list(product([1, 3], [1, 2, 4], [False, True], HINDSIGHTS))


class TransitionsMachine(BufferMachine):
    def make_samplers(self, rng):
        self.samplers = {options: self.sampler(self.buffer, options) for options in COMBINATIONS}
        self.priorities = {}  # by the samplers' stack, then by id

    def note_new_anchors(self):
        for stack in (1, 2, 4):
            known = self.priorities.setdefault(stack, {"largest": 1.0})
            for id_ in self.located:
                known.setdefault(id_, known["largest"])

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


TestBuffer = TransitionsMachine.TestCase
TestBuffer.settings = settings(stateful_step_count=40)
