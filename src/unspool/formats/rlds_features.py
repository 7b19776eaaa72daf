"""The features of TensorFlow Datasets, as `features.json` describes them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..checks import TEXT
from ..schema import Field

DEEPEST = 32


class Feature(NamedTuple):
    path: tuple[str, ...]
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    encoding: str  # "none", "bytes", "zlib", "text" or "image"
    listed: bool = False  # it is in a sequence within the step

    @property
    def key(self) -> bytes:
        return "/".join(self.path).encode()


def leaves(
    node: dict[str, Any],
    skipped: dict[str, str],
    path: tuple[str, ...] = (),
    outer: tuple[int | None, ...] = (),
) -> Iterator[Feature]:
    """The features in `features.json`. `outer` are the lengths of the sequences around a node."""
    if len(path) + len(outer) > DEEPEST:
        raise ValueError(f"its features are nested more than {DEEPEST} deep")
    node = _modern(node)
    if "featuresDict" in node:
        for name, member in sorted(node["featuresDict"].get("features", {}).items()):
            yield from leaves(member, skipped, (*path, name), outer)
    elif "sequence" in node:
        length = (
            () if path == ("steps",) and not outer else (_size(node["sequence"].get("length")),)
        )
        yield from leaves(node["sequence"]["feature"], skipped, path, outer + length)
    else:
        try:
            yield _leaf(node, path, outer)
        except (ValueError, TypeError) as error:  # the latter for a dtype that NumPy lacks
            skipped["/".join(path)] = str(error)


def _modern(node: dict[str, Any]) -> dict[str, Any]:
    """A node of an old file, which has a class name as its `type` and JSON as its `content`."""
    if "jsonFeature" in node:
        node = {"type": node["pythonClassName"], "content": json.loads(node["jsonFeature"]["json"])}
    if "content" not in node:
        return node
    kind, content = node["type"].rpartition(".")[2], node["content"]
    if kind == "FeaturesDict":
        return {
            "featuresDict": content
            if "features" in content and "type" not in content["features"]
            else {"features": content}
        }
    if kind in ("Sequence", "Dataset"):
        return {"sequence": content}
    shape = content.get("shape", {})
    content = content | {"shape": shape if isinstance(shape, dict) else {"dimensions": shape}}
    return {{"Scalar": "tensor", "ClassLabel": "classLabel"}.get(kind, kind.lower()): content}


def _size(given: Any) -> int | None:
    return None if given is None or int(given) < 0 else int(given)


def _leaf(node: dict[str, Any], path: tuple[str, ...], outer: tuple[int | None, ...]) -> Feature:
    spec = node.get("tensor", node.get("image", {}))
    shape = tuple(map(_size, spec.get("shape", {}).get("dimensions", ())))
    encoding = "image" if "image" in node else str(spec.get("encoding", "none")).lower()
    dtype: np.dtype[Any]
    if "text" in node or spec.get("dtype") in ("string", "str", "object"):
        dtype, encoding = TEXT, "text"
    elif "classLabel" in node:
        dtype = np.dtype(np.int64)
    elif "tensor" in node or "image" in node:
        dtype = np.dtype(np.float32 if spec["dtype"] == "bfloat16" else spec["dtype"])
        if spec["dtype"] == "bfloat16" and encoding != "none":
            raise ValueError("it holds raw bfloat16")
    else:
        raise ValueError(f"it is a {node.get('pythonClassName', 'feature of an unknown kind')}")
    if outer and (len(outer) > 1 or encoding not in ("none", "text") or path[0] != "steps"):
        raise ValueError(
            "it is a sequence of sequences or of encoded values, or is not in the steps"
        )
    if encoding != "image":
        Field(outer + shape, dtype)  # which refuses what no field can hold
    return Feature(path, outer + shape, dtype, encoding, bool(outer))
