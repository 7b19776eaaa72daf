"""Writing Minari, as HDF5."""

import json
import re
from typing import Any

import h5py
import numpy as np

from .. import nested
from ..checks import TEXT
from ..errors import InputError
from ..nested import is_under
from ..schema import Field
from ..store.source import Source
from .converting import Target, episodes_of, refuse_ragged

MINARI_VERSION = "0.5.3"  # the first that knows `jpeg_encoding`
_GROUPS = {"obs": "observations", "action": "actions", "reward": "rewards"}


def write(source: Source, target: Target) -> list[str]:
    refuse_ragged(source, "Minari")
    if target.crf is not None:
        raise InputError("Minari holds no video; leave out --video")
    source, notes = _with_usual_names(source)
    schema, ends, has_final = source.schema, source.ends.tolist(), source.final_obs.tolist()
    seen: dict[str, set[Any]] = {name: set() for name in schema}
    (data := target.path / "data").mkdir()
    count = total = 0
    # Through a Python file, whose errors are ordinary ones when the disk is full.
    with (data / "main_data.hdf5").open("w+b") as opened, h5py.File(opened, "w") as file:
        for number, fields in episodes_of(source):
            length = len(fields[schema.under("obs")[0]]) - (
                has_final[number] or ends[number] != "terminated"
            )
            if not length:
                continue
            group, last = file.create_group(f"episode_{count}"), np.arange(length) == length - 1
            group.attrs.update(id=count, total_steps=length)
            group["terminations"], group["truncations"] = (
                last & ((ends[number] == "terminated") == x) for x in (True, False)
            )
            group.create_group("infos")
            if "reward" not in schema:
                group["rewards"] = np.zeros(length)
            for name, values in fields.items():
                rows = np.arange(length + is_under(name, "obs")).clip(max=len(values) - 1)
                is_text = values.dtype == TEXT
                stored = values[rows].astype(object) if is_text else values[rows]
                group.create_dataset(
                    _place(schema.paths[name]),
                    data=stored,
                    dtype=h5py.string_dtype() if is_text else None,
                )
                if is_text or (values.ndim == 1 and values.dtype.kind in "iu"):
                    seen[name].update(
                        values.ravel().tolist()
                        if is_text
                        else (int(values.min()), int(values.max()))
                    )
            count, total = count + 1, total + length
    spaces = [_space(schema[name], seen[name]) for name in schema]
    nests: Any = nested.template(schema.paths.values())
    name = re.sub(r"[^-\w]", "_", target.path.name)
    metadata = {
        "dataset_id": name if re.search(r"-v\d+$", name) else f"{name}-v0",
        "total_episodes": count,
        "total_steps": total,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": MINARI_VERSION,
        "observation_space": json.dumps(_nested_space(nests["obs"], spaces)),
        "action_space": json.dumps(_nested_space(nests["action"], spaces)),
    }
    (data / "metadata.json").write_text(json.dumps(metadata))
    if not all(has_final):
        notes.append(
            "with no final observation, an episode's last row serves as one; if it terminated, "
            "that row stays a step too"
        )
    return notes + ["there are no rewards, so they are 0"] * ("reward" not in schema)


def _with_usual_names(source: Source) -> tuple[Source, list[str]]:
    """Minari needs `obs` and `action`, which LeRobot's names are turned into."""
    schema, renames = source.schema, {}
    if not schema.under("obs"):
        renames = {x: f"obs/{x.partition('.')[2]}" for x in schema if x.startswith("observation.")}
    renames |= (
        {"next.reward": "reward"} if "next.reward" in schema and not schema.under("reward") else {}
    )
    schema = (source := source.rename(renames)).schema
    for needed in ("obs", "action"):
        if not schema.under(needed):
            raise InputError(f"Minari needs `{needed}`; name it with --rename OLD={needed}")
    if schema.under("reward") and getattr(schema.get("reward"), "shape", None) != ():
        raise InputError("Minari needs `reward` to be one number; use --rename")
    return source, [f"{old} is now {new}" for old, new in renames.items()]


def _place(path: nested.Path) -> str:
    keys = [f"_index_{key}" if isinstance(key, int) else key for key in path]
    if keys[0] in _GROUPS:
        return "/".join([_GROUPS[keys[0]], *keys[1:]])
    return "/".join(["infos", *keys[keys[0] in ("info", "infos") and len(keys) > 1 :]])


def _space(field: Field, seen: set[Any]) -> dict[str, Any]:
    """`seen` are its texts, or the extremes of its integers."""
    if field.dtype == TEXT:
        longest, letters = max(map(len, seen), default=0), "".join(sorted(set("".join(seen))))
        return {"type": "Text", "max_length": longest, "min_length": 0, "charset": letters}
    if seen and (count := max(seen) - min(seen) + 1) < 2**31:
        return {"type": "Discrete", "dtype": "int64", "start": min(seen), "n": count}
    kind = field.dtype.kind
    limits = (
        (-np.inf, np.inf)
        if kind == "f"
        else (0, 1)
        if kind == "b"
        else (np.iinfo(field.dtype).min, np.iinfo(field.dtype).max)
    )
    low, high = (np.full(field.shape, limit, field.dtype).tolist() for limit in limits)
    return {
        "type": "Box",
        "dtype": field.dtype.name,
        "shape": field.shape,
        "low": low,
        "high": high,
    }


def _nested_space(node: Any, spaces: list[dict[str, Any]]) -> dict[str, Any]:
    if isinstance(node, int):
        return spaces[node]
    if isinstance(node, tuple):
        return {"type": "Tuple", "subspaces": [_nested_space(x, spaces) for x in node]}
    return {"type": "Dict", "subspaces": {key: _nested_space(x, spaces) for key, x in node.items()}}
