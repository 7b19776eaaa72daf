"""Moving a recorder's finished episodes from memory to its folder."""

import json
import os
from pathlib import Path

import numpy as np

from ..checks import TEXT, Array, needing_extra
from ..disk import contents, manifest, matrices
from ..disk.contents import Contents
from ..disk.folder import Folder
from ..disk.loading import check_alike, written_schema
from ..disk.manifest import Json
from ..errors import InputError
from ..formats.cameras import LONGEST_SIDE, USUAL_FPS
from ..formats.native import recorded
from ..kernels.index import OPEN, Ints
from ..nested import is_under
from ..ragged import offsets_of
from ..rollout.store import GrowingStore
from ..schema import Schema
from ..store.pools import handles_of
from .interrupts import uninterrupted


class Log:
    """Each flush adds a *part*, which names the one before. Callers hold the store's lock.

    Episodes that are *done* have been written or discarded. They leave memory now and then.
    """

    def __init__(
        self, path: Path, store: GrowingStore, video: tuple[str, ...], fps: float | None, crf: int
    ) -> None:
        self.store, self._video, self._crf = store, video, crf
        self._done: set[int] = set()
        self._process, self.is_closed = os.getpid(), False
        self._folder = folder = Folder(path, "recording")
        try:
            parts = manifest.parts(path, folder.body)
            self.parts = recorded(path, parts)
            self.info: Json = {"fps": fps or (folder.body or {}).get("fps")}
            if self.parts:
                self._go_on_from(self.parts[0])
            self.cameras(store.schema)
            folder.keep_only(
                [*(name for name, _ in parts), *manifest.segments_in([x for _, x in parts])]
            )
        except BaseException:
            folder.close()
            raise
        self.steps = sum(int(part.episodes["length"].sum()) for part in self.parts)

    def _go_on_from(self, first: Contents) -> None:
        store, schema = self.store, written_schema(first)
        check_alike(store, schema, first.stacked, str(self._folder.path))
        store.adopt(schema.allowing_nan(store.options.allow_nan))
        store.written, store.stacked = True, first.stacked
        store.index.history = (first.stacked or 1) - 1

    def cameras(self, schema: Schema) -> list[str]:
        """The fields that are stored as video."""
        names = schema.expand(self._video, "video") if schema else []
        for name in names:
            field = schema[name]
            if not (field.is_rgb and field.nbytes and max(field.shape) <= LONGEST_SIDE):
                raise InputError(
                    f"video needs uint8 [H, W, 3], up to {LONGEST_SIDE:,} a side, "
                    f"but {name!r} is {field}"
                )
        return names

    @property
    def waiting(self) -> int:
        """How many episodes have ended, and are not yet on disk."""
        return self.store.index.ended - len(self._done)

    def flush(self) -> None:
        store, folder = self.store, self._folder
        store.close_abandoned()
        if not self.waiting or self.is_closed:
            return
        if os.getpid() != self._process:
            raise InputError("a recorder can only be written by the process that made it")
        slots = self._undone()
        slots = slots[store.tables.episodes["end"][slots] != OPEN]
        with folder.changing():
            part = self._part(slots) | {"previous": folder.body and folder.body["last"]}
            name = folder.put([data := json.dumps(part).encode()], "json")
            saved = Contents(folder.path, json.loads(data))
            with uninterrupted():  # or these episodes could be written again
                folder.commit(self.info | {"last": name})
                self.parts.append(saved)
                self.steps += int(saved.episodes["length"].sum())
                self._finish(slots)

    def discard(self) -> int:
        """Drop the open episodes, and count their steps."""
        self.store.close_abandoned()
        episodes, slots = self.store.tables.episodes, self._undone()
        slots = slots[episodes["end"][slots] == OPEN]
        steps = int(episodes["length"][slots].sum())
        with uninterrupted():
            for writer in list(self.store.dependents):
                writer._give_up()
            self._finish(slots)
        return steps

    def close(self) -> None:
        """If the last flush fails, the log stays open, with its episodes."""
        with self.store.lock:
            if self.is_closed or os.getpid() != self._process:
                return
            for writer in list(self.store.dependents):
                writer._give_up()
            self.flush()
            self.release()

    def release(self) -> None:
        """Close without a flush."""
        with self.store.lock:
            if not self.is_closed and os.getpid() == self._process:
                self.is_closed = True
                self._folder.close()
                for writer in list(self.store.dependents):
                    writer.close()

    def _undone(self) -> Ints:
        slots, serials = self.store.tables.stored(), self.store.tables.episodes["serial"]
        return slots[~np.isin(serials[slots], list(self._done))]

    def _finish(self, slots: Ints) -> None:
        store = self.store
        self._done.update(store.tables.episodes["serial"][slots].tolist())
        live = self._undone()
        if 2 * store.tables.episodes["length"][live].sum() <= store.index.steps:
            store.keep(live)
            self._done.clear()

    def _part(self, slots: Ints) -> Json:
        store, folder = self.store, self._folder
        columns, episodes = store.columns, contents.episode_table(store.tables.episodes[slots])
        rows, counts = store.tables.all_rows(slots)
        starts, cameras = offsets_of(counts), self.cameras(store.schema)
        runs = contents.run_table(np.arange(len(slots)), episodes["origin"], starts[:-1], counts)
        more: dict[str, Json] = {}
        blocks = []
        texts: dict[int, str] = {}
        for block, offsets in columns.blocks(
            [name for name in store.schema if name not in cameras]
        ):
            fields = {name: store.schema[name] for name in offsets}
            if any(field.ragged for field in fields.values()):
                block = block[rows]
                for name in (name for name, field in fields.items() if field.ragged):
                    more[name] = self._items(
                        name, block[:, offsets[name] :][:, :8].view(np.int64)[:, 0]
                    )
                blocks.append((matrices.write(folder, block), offsets))
            else:
                blocks.append((matrices.write(folder, block, rows), offsets))
        for name in (name for name, field in store.schema.items() if field.dtype == TEXT):
            codes = np.unique(columns.arrays[name][rows]).tolist()
            known = columns.texts.by_code  # a final row's code may be stale
            texts |= {code: known[code] for code in codes if code in known}
        for name in cameras:
            clips = zip(episodes, np.split(rows, starts[1:-1]), strict=True)
            more[name] = {"segments": [self._clip(name, *clip) for clip in clips]}
        return contents.described(folder, store, len(rows), (episodes, runs), blocks, texts, more)

    def _items(self, name: str, handles: Ints) -> Json:
        """Store the items of some handles, which are rewritten to count from the first."""
        lists = self.store.columns.items[name].decode(handles.copy())
        handles[:] = handles_of(lists.offsets)
        return {"items": matrices.write(self._folder, matrices.as_bytes(lists.values))}

    def _clip(self, name: str, episode: Array, rows: Ints) -> str:
        with needing_extra("datasets"):
            from ..formats.encoding import encoded
        frames, finals = self.store.columns.arrays[name], self.store.finals[episode["final_fields"]]
        if not is_under(name, "obs"):  # its rows before step 0 and after the last are not its own
            low, high = (
                -episode["origin"],
                episode["length"] - episode["origin"] - (name not in finals),
            )
            rows = rows[np.arange(len(rows)).clip(low, high)]
        data = encoded(
            (frames[row] for row in rows),
            frames.shape[1:],
            self.info["fps"] or USUAL_FPS,
            self._crf,
        )
        return self._folder.put([data], "mp4")
