"""The scripts of tests/diagnose/scripts.txt, with what each must give."""

import re
from dataclasses import dataclass
from pathlib import Path

_TEXT = (Path(__file__).parents[1] / "diagnose" / "scripts.txt").read_text(encoding="utf-8")
_INTRODUCTION, *_ENTRIES = re.split(r"^=== ", _TEXT, flags=re.MULTILINE)
PRELUDE = _INTRODUCTION[_INTRODUCTION.index("import numpy") :]


@dataclass
class Faulty:
    verdict: str
    node: str | None
    files: dict[str, str]  # the script first

    def write(self, folder):
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        return folder / next(iter(self.files))

    def marked(self, mark):
        """The file and line that carry a comment such as "# saved"."""
        for name, text in self.files.items():
            for number, line in enumerate(text.split("\n"), 1):
                if f"# {mark}" in line:
                    return name, number
        return None


def _parse(entry):
    heading, _, body = entry.partition("\n")
    name, verdict, node = heading.split()
    parts = [f"{name}.py", *re.split(r"^--- (\S+)\n", body, flags=re.MULTILINE)]
    files = {file: PRELUDE + text for file, text in zip(parts[::2], parts[1::2], strict=True)}
    return name, Faulty(verdict, None if node == "-" else node, files)


FAULTY = dict(map(_parse, _ENTRIES))


def place(moment):
    return None if moment is None else (Path(moment.file).name, moment.line)
