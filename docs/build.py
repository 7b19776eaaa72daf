"""Write what the docs derive: the API reference, the chart, and tables from `make bench`."""

import argparse
import inspect
import math
import re
from importlib import import_module
from pathlib import Path

DOCS = Path(__file__).parent
MODULES = (
    "",
    ".torch",
    ".distributed",
    ".sb3",
    ".sb3.contrib",
    ".torchrl",
    ".pettingzoo",
    ".mlagents",
)
# Base classes that users meet only through others, and the titles under which they are listed.
BASES = {"Writable": "Buffer, Rollout and Recorder", "Sampler": "Every sampler"}
PLAIN = "Field", "Schema"  # whose methods are for the library itself
TABLE = re.compile(r"^(\|.*\|)\n(?:\|.*\|\n)+", re.MULTILINE)
CHARTED = (
    r"add, |uniform|3-step|prioritized|Atari|hindsight|advantages, (2048x64|128x8)$"
    r"|recurrent epoch, 64 env$|.* windows|.* MuZero|collate, 64$|.*pooled epoch"
)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return str(inspect.Signature(plain))


def members(cls, listed):
    """A class's documented members, less those of the classes that are `listed` apart."""
    seen = set()
    for owner in cls.__mro__:
        is_apart = any(
            issubclass(x, owner) and not issubclass(x, cls) for x in listed & {*cls.__mro__}
        )
        if owner.__module__.startswith("unspool") and not is_apart:
            for name, member in vars(owner).items():
                is_public = name[0] != "_" or name in ("__call__", "__getitem__", "__setitem__")
                member = getattr(member, "__func__", member)
                is_kind = inspect.isfunction(member) or isinstance(member, property)
                if is_public and is_kind and member.__doc__ and name not in seen:
                    seen.add(name)
                    yield name, member


def described(title, thing, listed):
    yield f"### {title}"
    is_class = inspect.isclass(thing)
    is_given = is_class and (thing.__name__ in BASES or issubclass(thing, Exception))
    if not is_given and not re.search(r"Get\s+one\s+from", thing.__doc__ or ""):
        yield f"`{title}{signature(thing)}`"
    assert thing.__doc__, f"{title} has no docstring"
    yield inspect.cleandoc(thing.__doc__)
    for name, member in members(thing, listed) if is_class and title not in PLAIN else ():
        yield f"**`.{name}{'' if isinstance(member, property) else signature(member)}`**"
        yield inspect.cleandoc(member.__doc__)


def reference():
    modules = [import_module(f"unspool{name}") for name in MODULES]
    us = modules[0]
    bases = {cls for x in (us.Buffer, us.Transitions) for cls in x.__mro__ if cls.__name__ in BASES}
    listed = bases | {us.Source, us.Windows, modules[3].ReplayBuffer}
    parts = ["# API reference", "`make docs` writes this page from the docstrings."]
    for module in modules:
        parts += f"## {module.__name__}", inspect.cleandoc(module.__doc__)
        things = {name: getattr(module, name) for name in module.__all__}
        if module is us:
            things |= {"open": us.open} | {BASES[cls.__name__]: cls for cls in bases}
        for name, thing in sorted(things.items(), key=lambda item: (_is_error(item[1]), item[0])):
            if inspect.isfunction(thing) or type(thing).__name__ != "GenericAlias":
                parts += described(name, thing, listed)
    return "\n\n".join(parts) + "\n"


def _is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def ratios(text):
    """The title, peer, ratio and target of each row to chart."""
    for found in TABLE.finditer(text):
        header, _, *rows = (
            [x.strip(" *") for x in line.split("|")[1:-1]] for line in found[0].splitlines()
        )
        for row in (dict(zip(header, cells, strict=True)) for cells in rows):
            title = row[header[0]]
            if (
                "Ratio" in row
                and {"Fastest peer", "lerobot"} & row.keys()
                and re.match(CHARTED, title)
            ):
                numbers = (float(row[key].replace(",", "")) for key in ("Ratio", "Target"))
                yield title, row.get("Fastest peer", "lerobot").split()[0], *numbers


def chart(text):
    rows, left, unit, top, pitch = list(ratios(text)), 250, 60, 52, 20
    height = top + pitch * len(rows) + 8

    def place(ratio):
        return round(left + unit * math.log2(ratio), 1)

    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" width="760" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="760" height="{height}" fill="white"/>',
        '<text x="8" y="18" font-size="14">Times as fast as the fastest peer. A tick is the '
        "target, and an orange bar misses it.</text>",
    ]
    for ratio in (1, 2, 4, 8, 16, 32, 64):
        shapes.append(f'<path d="M{place(ratio)} {top - 6}V{height - 6}" stroke="#ddd"/>')
        shapes.append(
            f'<text x="{place(ratio)}" y="{top - 11}" text-anchor="middle">{ratio}</text>'
        )
    for number, (title, peer, ratio, target) in enumerate(rows):
        y, colour = top + pitch * number, "#3b75af" if ratio >= target else "#e08a2e"
        shapes += (
            f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{title}</text>',
            f'<path d="M{left} {y + 7}H{place(ratio)}" stroke="{colour}" stroke-width="13"/>',
            f'<path d="M{place(target)} {y - 1}v16" stroke="black" stroke-width="1.5"/>',
            f'<text x="{place(max(ratio, target)) + 6}" y="{y + 11}">{ratio:g} '
            f'<tspan fill="#666">over {peer}</tspan></text>',
        )
    return "\n".join([*shapes, "</svg>\n"])


def with_tables(text, output):
    """Each table of a run replaces the one that has its header."""
    tables = {found[1]: found[0] for found in TABLE.finditer(output)}
    if unknown := tables.keys() - {found[1] for found in TABLE.finditer(text)}:
        raise SystemExit(f"benchmarks.md has no table under {min(unknown)}")
    return TABLE.sub(lambda found: tables.get(found[1], found[0]), text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, help="a file with what `make bench` printed")
    parser.add_argument(
        "--check", action="store_true", help="only name the files that would change"
    )
    args = parser.parse_args()
    figures = (DOCS / "benchmarks.md").read_text("utf-8")
    figures = with_tables(figures, args.run.read_text("utf-8") if args.run else "")
    pages = {"benchmarks.md": figures, "ratios.svg": chart(figures), "api.md": reference()}
    for name, text in pages.items():
        if not args.check:
            (DOCS / name).write_text(text, "utf-8")
        elif (DOCS / name).read_text("utf-8") != text:
            print(f"{name} is out of date; run `make docs`")


if __name__ == "__main__":
    main()
