"""Windows and whole episodes with random options, checked against `model`."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis.stateful import precondition, rule
from machine import SEEDS, BufferMachine

import unspool as us

ALPHA, BETA, GAMMA, PAD = 0.7, 0.6, 0.5, -9
MARKS = ["id", "first", "terminated", "step"]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


class Case:
    """Some options, and what a sampler with them must give."""

    def __init__(self, rng, stacked):
        self.stacked, self.prioritized = stacked, rng.random() < 0.6
        self.priorities, self.largest = {}, 1.0

    def sampler(self, source):
        priority = us.Prioritized(ALPHA, BETA, eps=0.01) if self.prioritized else None
        return self.make(source, priority=priority, seed=0)

    def anchors(self, episodes):
        return {
            e.steps[t].id
            for e in episodes
            for t in range(e.first, len(e.steps))
            if self.allows(e, t)
        }


class WindowsCase(Case):
    def __init__(self, rng, stacked):
        super().__init__(rng, stacked)
        self.full, self.starts = (rng.random(2) < [0.5, 0.2]).tolist()

        def offsets():
            far = [0] if self.full else [0, 9, -6]
            low, high = sorted(rng.integers(-3, 5, 2).tolist())
            return pick(rng, low, range(low, high + 1), [high, low, low], range(2), range(3), far)

        self.offsets = {name: offsets() for name in ["obs", "action", pick(rng, *MARKS[1:])]}
        self.offsets |= pick(rng, {}, {}, {"return_to_go": offsets()}) | {"note": 0}
        self.edges = pick(rng, {"obs", "action"}, {"obs"}, set())
        self.stack = pick(rng, 1, 1, 2, 4)
        self.weigh = "steps" if self.prioritized else pick(rng, "steps", "episodes")
        self.size = self.stack if self.stack > 1 else stacked

    def make(self, source, **options):
        pad = dict.fromkeys({"obs", "action"} - self.edges, PAD)
        options |= {"full": self.full, "starts": self.starts, "weigh": self.weigh}
        return us.Windows(source, self.offsets, pad=pad, stack=self.stack, gamma=GAMMA, **options)

    def allows(self, episode, t):
        if "return_to_go" in self.offsets and episode.end == "open":
            return False
        earliest = min(0, *(np.min(offsets) for offsets in self.offsets.values()))
        for name, offsets in self.offsets.items():
            low, high = t + np.min(offsets), t + np.max(offsets)
            extra = max((self.size or 1) - (self.stacked or 1), 0) * (name == "obs")
            if episode.first and min(low, t) - extra < episode.first:
                return False
            if self.full and (low < 0 or high >= self.limit(episode, name)):
                return False
        return not self.starts or t == -earliest * self.full

    def limit(self, episode, name):
        return len(episode.frames if name == "obs" else episode.steps)

    def cell(self, episode, name, wanted):
        """One step's value and mask."""
        t = min(max(wanted, 0), self.limit(episode, name) - 1)
        real = t == wanted
        if name == "obs":
            value = np.array(episode.stack(t, self.size))
            mask = [real and t - k >= 0 for k in range(self.size)][::-1] if self.size else real
            return (value if real or name in self.edges else 0 * value + PAD).tolist(), mask
        values = {
            "action": episode.steps[t].action if real or name in self.edges else PAD,
            "note": episode.steps[t].note,
            "first": real and t == 0,
            "terminated": real and t == len(episode.steps) - 1 and episode.end == "terminated",
            "step": t,
            "return_to_go": pytest.approx(
                real * sum(GAMMA**k * s.reward for k, s in enumerate(episode.steps[t:])), abs=1e-5
            ),
        }
        return values[name], real

    def check(self, batch, located):
        assert set(batch) == {*self.offsets, "id", "mask", *["weight"] * self.prioritized}
        for i, (episode, t) in enumerate(map(located.get, batch["id"])):
            for name, offsets in self.offsets.items():
                cells = [self.cell(episode, name, t + k) for k in np.ravel(offsets).tolist()]
                expected = (
                    cells[0] if isinstance(offsets, int) else map(list, zip(*cells, strict=True))
                )
                values = batch["obs"]["achieved_goal"] if name == "obs" else batch[name]
                assert [values[i].tolist(), batch["mask"][name][i].tolist()] == list(expected), name
        return batch["id"]


class EpisodesCase(Case):
    def __init__(self, rng, stacked):
        super().__init__(rng, stacked)
        self.packed = rng.random() < 0.5

    def make(self, source, **options):
        return us.Episodes(source, packed=self.packed, pad={"action": PAD}, **options)

    def allows(self, episode, t):
        return t == 0 and episode.end != "open"

    def check(self, batch, located):
        lengths, real, firsts = batch["lengths"], batch["id"] >= 0, []
        rows = [(i, slice(n)) for i, n in enumerate(lengths)]
        if self.packed:
            offsets = batch["packing"]["offsets"]
            rows = list(map(slice, offsets[:-1], offsets[1:]))
            assert batch["packing"]["positions"].tolist() == [t for n in lengths for t in range(n)]
            assert batch["packing"]["segments"].tolist() == [
                i for i, n in enumerate(lengths) for _ in range(n)
            ]
        else:
            assert real.shape == (len(lengths), max(lengths))
            assert (batch["mask"]["action"] == real).all()
            assert (batch["action"][~real] == PAD).all()
        assert real.sum() == lengths.sum()
        assert batch["padding"] == pytest.approx(1 - real.mean())
        for i, row in enumerate(rows):
            episode, _ = located[batch["id"][row][0]]
            steps, frames = (
                episode.steps,
                [episode.stack(t, self.stacked) for t in range(len(episode.frames))],
            )
            assert batch["id"][row].tolist() == [step.id for step in steps]
            assert batch["note"][row].tolist() == [step.note for step in steps]
            assert batch["obs"]["achieved_goal"][row].tolist() == frames[: len(steps)]
            assert batch["next_obs"]["achieved_goal"][i].tolist() == frames[-1]
            assert np.ravel(batch["mask"]["next_obs"][i])[-1] == (len(frames) > len(steps))
            assert batch["terminated"][i] == (episode.end == "terminated")
            firsts.append(steps[0].id)
        return firsts


class SequencesMachine(BufferMachine):
    def make_samplers(self, rng):
        cases = [kind(rng, self.stacked) for kind in [WindowsCase] * 8 + [EpisodesCase] * 2]
        self.samplers = {case: case.sampler(self.buffer) for case in cases}

    @rule(seed=SEEDS)
    def replace_the_samplers(self, seed):
        self.make_samplers(np.random.default_rng([seed, self.written]))

    def note_new_anchors(self):
        """Each must have its priority from the moment that it is one."""
        live = self.live()
        numbers = {id(episode): i for i, episode in enumerate(live)}
        for case, sampler in self.samplers.items():
            if case.prioritized and (ids := sorted(case.anchors(live))):
                known = np.array([case.priorities.setdefault(id_, case.largest) for id_ in ids])
                places = [(numbers[id(e)], t - e.first) for e, t in map(self.located.get, ids)]
                weights, expected = (
                    sampler.at(*np.transpose(places))["weight"],
                    (known + 0.01) ** (-ALPHA * BETA),
                )
                np.testing.assert_allclose(weights, expected / expected.max(), rtol=1e-5)

    @precondition(lambda self: self.located)
    @rule(seed=SEEDS)
    def overwrite_rewards(self, seed):
        rng = np.random.default_rng(seed)
        id_, reward = rng.choice(list(self.located)), float(rng.integers(9))
        self.buffer.update([id_], reward=[reward])
        episode, t = self.located[id_]
        episode.steps[t].reward = reward

    @precondition(lambda self: self.located)
    @rule(seed=SEEDS)
    def update_priorities(self, seed):
        rng = np.random.default_rng(seed)
        for case, sampler in self.samplers.items():
            anchors = case.anchors(self.live())
            ids = [*self.some_ids(rng), *rng.permutation(sorted(anchors))[:2].tolist()]
            values = rng.choice([0, 0.5, 2, 7], len(ids)) * rng.random()
            for id_, value in zip(ids, values, strict=True):
                if id_ in anchors:
                    case.priorities[id_], case.largest = value, max(case.largest, value)
            if case.prioritized:
                sampler.update_priorities(ids, values)

    @rule()
    def sample_and_enumerate(self):
        live = self.live()
        for case, sampler in self.samplers.items():
            if self.check_draw(case, sampler, anchors := case.anchors(live)):
                found = [
                    id_ for batch in sampler.epoch(7) for id_ in case.check(batch, self.located)
                ]
                assert sorted(found) == sorted(anchors)

    @rule(seed=SEEDS)
    def sample_a_view(self, seed):
        live, rng = self.live(), np.random.default_rng(seed)
        chosen = rng.permutation(len(live))[: rng.integers(len(live) + 1)]
        case = pick(rng, WindowsCase, WindowsCase, EpisodesCase)(rng, self.stacked)
        self.check_draw(
            case, case.sampler(self.buffer.select(chosen)), case.anchors(live[i] for i in chosen)
        )

    def check_draw(self, case, sampler, anchors):
        if anchors:
            assert set(case.check(sampler.sample(6), self.located)) <= anchors
        else:
            with pytest.raises(us.EmptyError):
                sampler.sample(1)
        return anchors


TestSequences = SequencesMachine.TestCase
TestSequences.settings = settings(stateful_step_count=30)
