"""Whatever a release made public is still there.

After adding to the surface, promise it with `python tests/test_promises.py`.
"""

import argparse
import inspect
import textwrap
from importlib import import_module
from pathlib import Path

import vizgrad
from vizgrad import cli, core, kaldi

PROMISED = Path(__file__).with_name("promised.txt")
MODULES = ["", ".core", ".kaldi", ".torch", ".torch.autograd", ".torch.cuda", ".torch.nn"]
MODULES += [".torch.nn.functional", ".torch.nn.init", ".torch.optim", ".torch.utils.data"]


def surface():
    """The names in each module, class and signature, and the flags of each command."""
    found = {f"vizgrad{name}": import_module(f"vizgrad{name}").__all__ for name in MODULES}
    for function in vizgrad.record, vizgrad.load, vizgrad.show, vizgrad.draw:
        found[f"vizgrad.{function.__name__}()"] = inspect.signature(function).parameters
    for owner in core, kaldi:
        for name in owner.__all__:
            if inspect.isclass(member := getattr(owner, name)):
                found[f"{owner.__name__}.{name}"] = documented(dir(member))
    for kind in vizgrad.Recording, vizgrad.Finding, vizgrad.Fix:
        names = [*dir(kind), *getattr(kind, "__dataclass_fields__", ())]
        found[f"vizgrad.{kind.__name__}"] = documented(names, "python-api.md")
    (commands,) = [a for a in cli._parser()._actions if type(a) is argparse._SubParsersAction]
    for name, parser in commands.choices.items():
        found[f"$ vizgrad {name}"] = parser._option_string_actions
    return {owner: set(names) for owner, names in found.items()}


def documented(names, pages="*.md"):
    docs = Path(__file__).parent.parent / "docs"
    text = "".join(page.read_text(encoding="utf-8") for page in docs.glob(pages))
    return [name for name in names if name[0] != "_" and f"`{name}" in text.replace("`v.", "`")]


def promised():
    sections = (each.partition("\n") for each in PROMISED.read_text().strip().split("\n\n"))
    return {owner: set(names.split()) for owner, _, names in sections}


def test_nothing_that_was_promised_is_gone():
    now = surface()
    gone = {owner: names - now.get(owner, set()) for owner, names in promised().items()}
    assert {owner: names for owner, names in gone.items() if names} == {}


if __name__ == "__main__":
    before, sections = promised(), []
    for owner, names in surface().items():
        words = " ".join(sorted(names | before.get(owner, set())))
        sections.append("\n".join([owner, *textwrap.wrap(words, 100, break_on_hyphens=False)]))
    PROMISED.write_text("\n\n".join(sections) + "\n")
