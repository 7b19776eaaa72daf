"""Choosing the adjoining chunks around an anchor, and the filters that anchors must pass."""

from .anchors import Rule, anchors_start, anchors_stop
from .index import Column, Index, run_of, seek
from .jit import helper, stage
from .memory import Span, Struct, at, equal, lesser
from .pipeline import Work


class Filter(Struct):
    index: int
    excluded: Span[bool]  # by row, or empty
    label: Column
    steady: int  # how many steps, from an anchor on, must have its label


@helper
def has_label(index: Index, label: Column, row: int, start: int, count: int) -> bool:
    """Whether `count` steps from `start`, or those that exist, are labelled as `row` is."""
    slot, data = run_of(index, row), label.data
    for step in range(
        start, lesser(start + count, index.episodes[index.runs[slot].episode].length)
    ):
        other = seek(index, slot, step)
        if not equal(data, row * label.stride, data, other * label.stride, label.size):
            return False
    return True


@stage
def passes(address: int, row: int, step: int, _: int) -> int:
    job = at(Filter, address)
    if len(job.excluded) and job.excluded[row]:
        return 0
    return 1 if has_label(at(Index, job.index), job.label, row, step, job.steady) else 0


class Choice(Struct):
    index: int
    rule: Rule  # what one chunk needs of its start
    size: int
    most: int
    label: Column
    steady: int  # how many steps of a chunk must have the anchor's label
    chunks_at: int  # two lists to fill: the first start, relative to the anchor, and the count


@stage
def choose_chunks(address: int, work_address: int, start: int, stop: int) -> int:
    """Add chunks before and after each anchor's own, in turn, until one does not fit."""
    job, work = at(Choice, address), at(Work, work_address)
    index, rows, size = at(Index, job.index), work.rows, job.size
    for i in range(start, stop):
        row = rows[i]
        run = index.runs[run_of(index, row)]
        episode, anchor = index.episodes[run.episode], run.step + row - run.row
        low, high = anchors_start(index, episode, job.rule), anchors_stop(episode, job.rule)
        first, last, count, earlier, later = anchor, anchor, 1, True, True
        while count < job.most and (earlier or later):
            earlier = earlier and first - size >= low
            earlier = earlier and has_label(index, job.label, row, first - size, job.steady)
            first, count = first - size * earlier, count + earlier
            later = later and count < job.most and last + size < high
            later = later and has_label(index, job.label, row, last + size, job.steady)
            last, count = last + size * later, count + later
        rows[job.chunks_at * work.count + i] = first - anchor
        rows[(job.chunks_at + 1) * work.count + i] = count
    return 0
