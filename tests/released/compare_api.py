"""Lists what the release's API has and today's lacks. scripts/check-api runs it.

Each argument is a folder with rustdoc's pages in `doc`, and the workspace's `metadata.json`.
The pages are what a user reads: they leave out hidden items, and name no private module.
"""

import html
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Negative impls promise nothing, and stable Rust cannot name these traits.
NO_PROMISE = re.compile(r"^impl.* (!\w+|Freeze|UnsafeUnpin|StructuralPartialEq) for ")
PARAMETER_NAME = re.compile(r"(\(|, )(?:mut )?[a-z_][a-z0-9_]*: ")


def text_of(markup: str) -> str:
    """Gives a declaration on one line, without the names of its parameters."""
    markup = re.sub(r'<a [^>]*class="tooltip".*?</a>', "", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    text = " ".join(text.split()).replace("( ", "(").replace(", )", ")").rstrip(",")
    return PARAMETER_NAME.sub(r"\1", text) if "fn " in text else text


def module_members(page: str) -> Iterator[str]:
    """Gives the names in a module, whether they are defined in it or re-exported."""
    yield from re.findall(r'id="reexport\.(\w+)"', page)
    for link in re.findall(r'<dt[^>]*><a class="\w+" href="([^"]+)"', page):
        yield link.removesuffix("/index.html").removesuffix(".html").split(".")[-1]


def item_members(kind: str, page: str) -> Iterator[str]:
    """Gives an item's declaration, fields, variants, methods and impls."""
    page = page.split('<h2 id="blanket-implementations"')[0]
    found = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    declaration = text_of(found[1]) if found else ""
    yield re.sub(r"#\[.*?\] ?|( \{|\(/\*|;$).*", "", declaration)

    headers = r'<(h3|h4|span) [^>]*class="(?:code-header|structfield[^"]*)">(.*?)</\1>'
    for _, header in re.findall(headers, page, re.DOTALL):
        text = text_of(header).removeprefix("§")
        # The trait gives these their signatures, and impls spell them in different ways.
        is_in_trait_impl = kind != "trait" and text.startswith(("fn ", "async fn "))
        if not is_in_trait_impl and not NO_PROMISE.match(text):
            yield text
            # A function may become const.
            yield text.replace("const fn ", "fn ")

    # Users implement, match or build these whole, so an addition breaks them too.
    is_closed = "non_exhaustive" not in declaration.split("pub ")[0]
    is_closed &= "private fields" not in declaration
    whole = {"trait": "tymethod", "enum": "variant", "struct": "structfield"}.get(kind)
    if whole and is_closed:
        names = sorted(set(re.findall(rf'id="{whole}\.(\w+)"', page)))
        yield f"every {whole} is one of {names}"


def api(folder: Path) -> set[str]:
    """Gives one line for each thing that a published library promises."""
    lines: set[str] = set()
    for package in json.loads((folder / "metadata.json").read_text())["packages"]:
        kinds = {kind for target in package["targets"] for kind in target["kind"]}
        if package["publish"] == [] or not kinds & {"lib", "proc-macro"}:
            continue
        crate, features = package["name"].replace("-", "_"), package["features"]
        for feature, enabled in features.items():
            lines.add(f"{crate}: feature {feature}")
            for other in features.keys() & enabled:
                lines.add(f"{crate}: feature {feature} turns on {other}")

        if not (folder / "doc" / crate / "index.html").exists():
            sys.exit(f"{folder} has no docs of {crate}")
        for file in (folder / "doc" / crate).rglob("*.html"):
            page = file.read_text(encoding="utf-8")
            module = "::".join(file.parent.relative_to(folder / "doc").parts)
            kind, _, name = file.stem.partition(".")
            if kind == "index":
                lines.update(f"{module}::{member}" for member in module_members(page))
            elif name and 'http-equiv="refresh"' not in page:
                members = item_members(kind, page)
                lines.update(f"{module}::{name}: {member}" for member in members)
    return lines


def main() -> None:
    released, today = (api(Path(folder)) for folder in sys.argv[1:])
    # A rustdoc that lays its pages out anew must not make both sides empty, and so equal.
    for known in [
        "leveret::prelude::Service",
        "leveret::Handle: pub fn shutdown(&self)",
        "leveret::Handle: impl Send for Handle",
        "leveret::Message: body: Bytes",
        "leveret_sim::Fault: Cut(Link)",
    ]:
        if known not in released:
            sys.exit(f"cannot read this rustdoc's pages: {known!r} was not found")

    missing = sorted(released - today)
    for line in missing:
        print(f"removed or changed: {line}")
    print(f"{len(released) - len(missing)} of {len(released)} released lines are kept")
    sys.exit(1 if missing else 0)


if __name__ == "__main__":
    main()
