"""Regenerates every picture in this folder: `python assets/make.py`.

It needs Graphviz, and `rsvg-convert` with the DejaVu Sans Mono font for the app's screenshot.
"""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from vizgrad.runner.script import Script
from vizgrad.tui.app import VizgradApp
from vizgrad.tui.session import Session

ASSETS = Path(__file__).resolve().parent
DEMO = ASSETS.parent / "vizgrad" / "examples" / "demo.py"
CASES = ASSETS.parent / "tests" / "cases"
RENDERS = {
    "demo.gif": [DEMO],
    "graph.png": [DEMO],
    "memory.png": [DEMO, "--view", "memory"],
    "gan.png": [CASES / "gan_shared_forward.py", "--focus", "1", "--theme", "dark"],
}
TERMINAL = (120, 30)


def render(name, script, *flags):
    command = [sys.executable, "-m", "vizgrad", "render", script, "--engine", "builtin", *flags]
    subprocess.run([*command, "-o", ASSETS / name], check=True, stdout=subprocess.DEVNULL)


async def screenshot(script):
    """The app as it first stops: at the write that spoils a saved tensor."""
    session = Session(Script(str(script), engine="builtin"))
    app = VizgradApp(session)
    try:
        async with app.run_test(size=TERMINAL) as pilot, asyncio.timeout(60):
            while session.status == "running":
                await pilot.pause(0.1)
            await pilot.pause(0.5)
            return app.export_screenshot(title="vizgrad")
    finally:
        session.close()


def draw_app():
    with TemporaryDirectory() as folder:
        svg = asyncio.run(screenshot(shutil.copy(DEMO, folder)))
    # Rich's SVG fetches a font from the web, and a browser without it breaks the box lines.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    svg = svg.replace("Fira Code", "DejaVu Sans Mono").replace("20px", "20.264px")
    command = ["rsvg-convert", "--zoom", "1.25", "-o", ASSETS / "app.png"]
    subprocess.run(command, input=svg.encode(), check=True)


if __name__ == "__main__":
    for name, arguments in RENDERS.items():
        render(name, *arguments)
    draw_app()
