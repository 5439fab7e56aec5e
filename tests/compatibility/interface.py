"""Lists what programs can rely on: public Rust items, flags, pass names and pass options.

interface.py list CHECKOUT TOOLS DOCS     prints the list, as `interface.txt` has it for the release
interface.py check CHECKOUT TOOLS DOCS    fails if a line of `interface.txt` no longer holds

TOOLS is the folder with `ropt` and `ropt-opt`, and DOCS the output of `cargo doc --workspace --no-deps`.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bs4 import BeautifulSoup, Tag

RELEASED = Path(__file__).with_name("interface.txt")
# Members of traits that the compiler or other crates implement say nothing about ropt.
FOREIGN = "#synthetic-implementations-list, #blanket-implementations-list, #trait-implementations-list .impl-items"


def one_line(tag: Tag) -> str:
    text = " ".join(tag.get_text().split())
    return re.sub(r",? \)", ")", text).replace("( ", "(").replace("pub const fn", "pub fn")


def rust_items(docs: Path) -> Iterator[str]:
    for path in sorted(docs.glob("ropt*/**/*.*.html")):
        page = BeautifulSoup(path.read_text(), "html.parser")
        declaration = page.select_one("pre.item-decl")
        if declaration is None:  # The page only redirects.
            continue
        kind, name = path.stem.split(".")
        item = "::".join([*path.parent.relative_to(docs).parts, name])
        for foreign in page.select(f"{FOREIGN}, #implementors-list, #foreign-impls ~ *"):
            foreign.extract()
        yield f"{item}: {one_line(declaration) if kind in ('fn', 'type') else kind}"
        yield from (f"{item}: {one_line(member)}" for member in page.select(".code-header, .structfield > code"))
        # Whatever can be written out in full or implemented by users breaks them by gaining a part.
        is_open = re.search("non_exhaustive|private field", declaration.get_text())
        if kind in ("struct", "enum") and not is_open:
            yield f"{item}: has {len(page.select('.structfield, .variant'))} parts"
        if kind == "trait":
            required = page.select("[id^=required-] + .methods .code-header")
            yield f"{item}: requires {len(required)} members"


def flags(tools: Path) -> Iterator[str]:
    def help_of(command: str) -> str:
        tool, *words = command.split()
        return subprocess.run([tools / tool, *words, "--help"], capture_output=True, text=True, check=True).stdout

    subcommands = re.findall(r"^  (?!help)([a-z]+)  ", help_of("ropt"), re.MULTILINE)
    for command in ["ropt-opt", *(f"ropt {name}" for name in subcommands)]:
        for names in re.findall(r"^ {2,6}(-\w)?(?:, )?(--[\w-]+)?", help_of(command), re.MULTILINE):
            yield from (f"{command} {name}" for name in names if name)

    # LLVM's command line lists short names and rare flags only on request.
    hidden = subprocess.run([tools / "ropt-opt", "--help-hidden"], capture_output=True, text=True, check=False).stdout
    yield from (f"ropt-opt {name}" for name in re.findall(r"^  (--?[\w-]+)", hidden, re.MULTILINE))


def passes(checkout: Path) -> Iterator[str]:
    """A test keeps the manual's page of passes equal to the registry."""
    for section in (checkout / "docs/passes.md").read_text().split("\n## `")[1:]:
        name = section.split("`")[0]
        yield f"pass {name}"
        yield from (f"pass {name}: {option}" for option in re.findall(r"^\| `([\w-]+)` \|", section, re.MULTILINE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["list", "check"])
    for folder in ("checkout", "tools", "docs"):
        parser.add_argument(folder, type=Path)
    args = parser.parse_args()
    present = dict.fromkeys([*rust_items(args.docs), *flags(args.tools), *passes(args.checkout)])
    if args.job == "list":
        print(*present, sep="\n")
        return 0
    released = RELEASED.read_text().splitlines()
    missing = [line for line in released if line not in present]
    print(
        *(f"missing: {line}" for line in missing), f"{len(released) - len(missing)} of {len(released)} hold", sep="\n"
    )
    return bool(missing)


if __name__ == "__main__":
    sys.exit(main())
