"""Listing the index in the form that is saved."""

from .index import NONE, Index, Ints
from .jit import kernel
from .memory import at, span


@kernel
def list_episodes(address: int, slots: Ints, count: int, episodes: Ints, runs: Ints) -> None:
    """Fill `episodes` [count * 8] and `runs` [R * 4] for the first `count` of `slots`.

    The rest of `slots` gets the free ones, in the order that they will be used.
    """
    index, listed, out, chain, place = (
        at(Index, address),
        span(slots),
        span(episodes),
        span(runs),
        0,
    )
    for number in range(count):
        episode, to = index.episodes[listed[number]], 8 * number
        out[to], out[to + 1], out[to + 2] = episode.serial, episode.origin, episode.first
        out[to + 3], out[to + 4], out[to + 5] = episode.length, episode.stream, episode.end
        out[to + 6], out[to + 7] = episode.final_obs, episode.final_fields
        slot = episode.first_run
        while slot != NONE:
            run = index.runs[slot]
            chain[place], chain[place + 1] = number, run.step
            chain[place + 2], chain[place + 3] = run.row, run.count
            place, slot = place + 4, run.next
    slot = index.free_episode
    for number in range(count, len(listed)):
        listed[number], slot = slot, index.episodes[slot].first_run
