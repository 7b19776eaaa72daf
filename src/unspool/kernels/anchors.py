"""Which steps a sampler can start from."""

from .index import (
    NONE,
    OPEN,
    TERMINATED,
    Episode,
    Index,
    Ints,
    label_of,
    lap_of,
    live_run,
    run_of,
)
from .jit import inline, kernel
from .memory import Struct, at, call, greater, lesser, span

NEVER = 2**62  # more steps than any episode has


class Rule(Struct):
    """What a step needs in order to be an *anchor*."""

    history: int  # earlier frames that must be stored, unless the episode never had them
    lowest: int  # bounds on the step itself
    highest: int
    ahead: int  # later steps that must exist
    obs_ahead: int  # and later observations
    termination_will_do: bool  # in place of those observations
    ended: bool  # the episode must not be open
    before: int  # any row with this many before it in its run, and after it, is an anchor
    after: int
    filter: int  # a stage, or 0: (its job, a row, its step) -> whether it passes
    filter_job: int


@inline
def anchors_start(index: Index, episode: Episode, rule: Rule) -> int:
    whole = episode.first + greater(rule.history - index.history, 0) if episode.first else 0
    return greater(whole, rule.lowest)


@inline
def anchors_stop(episode: Episode, rule: Rule) -> int:
    stop = lesser(episode.length - rule.ahead, rule.highest + 1)
    if not (rule.termination_will_do and episode.end == TERMINATED):
        stop = lesser(stop, episode.length + episode.final_obs - rule.obs_ahead)
    return 0 if rule.ended and episode.end == OPEN else stop


@inline
def is_anchor(index: Index, row: int, rule: Rule) -> bool:
    run = index.runs[label_of(index.labels, row)]
    offset = row - run.row
    if rule.before <= offset < run.count - rule.after:
        return True  # so the episode can stay out of the cache
    if not 0 <= offset < run.count:
        return False
    episode, step = index.episodes[run.episode], run.step + offset
    if not anchors_start(index, episode, rule) <= step < anchors_stop(episode, rule):
        return False
    return rule.filter == 0 or call(rule.filter, rule.filter_job, row, step, 0) != 0


@kernel
def anchor_ranges(address: int, rule_address: int, slots: Ints, starts: Ints, counts: Ints) -> None:
    """The first anchor step and the number of anchors of each episode in `slots`. All are [E]."""
    index, rule = at(Index, address), at(Rule, rule_address)
    for i in range(len(slots)):
        episode = index.episodes[span(slots)[i]]
        start = span(starts)[i] = anchors_start(index, episode, rule)
        span(counts)[i] = greater(anchors_stop(episode, rule) - start, 0)


@kernel
def count_anchors(address: int, rule_address: int, by_episode: bool) -> int:
    """How many there are in the whole index, or how many episodes have any. It heeds no filter."""
    index, rule, total = at(Index, address), at(Rule, rule_address), 0
    for slot in range(len(index.episodes)):
        episode = index.episodes[slot]
        count = greater(anchors_stop(episode, rule) - anchors_start(index, episode, rule), 0)
        total += (lesser(count, 1) if by_episode else count) if episode.serial else 0
    return total


@kernel
def rows_of_ids(address: int, ids: Ints, rule_address: int) -> int:
    """Replace each of `ids` [N] by its row, or by NONE if it is -1 or evicted.

    With a rule, steps that are not anchors become NONE too. Returns the place of the first id
    that no step can have had, or NONE.
    """
    index, out, rule = at(Index, address), span(ids), at(Rule, rule_address)
    lap_start, head = lap_of(index)
    for i in range(len(out)):
        if not -1 <= out[i] < head:
            return i
        row = NONE
        if out[i] >= greater(head - index.capacity, index.base):
            row = out[i] - lap_start + (index.capacity if out[i] < lap_start else 0)
            if not (rule_address and is_anchor(index, row, rule)):
                if run_of(index, row) == NONE:
                    return i
                run = live_run(index, row)
                if not 0 <= run.step + row - run.row < index.episodes[run.episode].length:
                    return i
                row = NONE if rule_address else row
        out[i] = row
    return NONE
