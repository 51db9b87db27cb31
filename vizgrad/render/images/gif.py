"""A run as an animation."""

from __future__ import annotations

from collections import Counter
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from vizgrad.render import words
from vizgrad.render.images.figure import figure_of
from vizgrad.render.images.film import film_of, joined
from vizgrad.render.images.shots import Camera, Shot
from vizgrad.render.images.still import PAD
from vizgrad.render.narration import narrate

MOST_FRAMES = 64
_MOST_PIXELS = 3_000_000  # in a frame
_DPI = 96
_EXACT_COLOURS = 64
_WHOLE_RUN = 25_000  # milliseconds that ordinary steps share


def gif_of(camera: Camera) -> tuple[bytes, str]:
    """With a step, it ends there."""
    last = camera.step if camera.options.step else camera.trace.step_count - 1
    shots = [camera.shot(step, moving=True) for step in camera.steps_to_film(MOST_FRAMES, last)]
    film = film_of([figure_of(shot, moving=True) for shot in shots], camera.options, with_text=True)
    side = joined([film.source, film.aside], across=False)
    is_wide = camera.options.direction in ("right", "left")
    body = joined([side, film.stage], across=not is_wide, gap=28)
    whole = joined([film.heading, body], across=False, gap=10)
    area = (whole.size.width + 2 * PAD) * (whole.size.height + 2 * PAD) / 72**2
    dpi = f"{min(_DPI, (_MOST_PIXELS / area) ** 0.5):.1f}"
    sources = [film.studio.pinned(frame, whole.size, dpi=dpi) for frame in whole.frames]
    first, *rest = _in_one_palette(film.studio.run(sources, "png"))
    durations = [_duration(shot, len(shots)) for shot in shots[:-1]] + [4000]
    content = BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    steps = words.count(last + 1, "step")
    return content.getvalue(), steps if len(shots) > last else f"{len(shots)} of {steps}"


def _duration(shot: Shot, frames: int) -> int:
    """A step that spoils or needs a save stays long enough to be read."""
    is_plain = narrate(shot.trace, shot.state.now.index, shot.state).tone == "plain"
    return max(500, min(1800, _WHOLE_RUN // frames)) if is_plain else 3500


def _in_one_palette(pngs: list[bytes]) -> list[Image.Image]:
    """With one palette and no dithering, what does not change costs nothing and never flickers.

    Pillow's own mapping to a palette is coarse enough to turn white paper grey.
    """

    def opened(png: bytes) -> Image.Image:
        return Image.open(BytesIO(png)).convert("RGB")

    counts: Counter[Any] = Counter()
    for image in map(opened, pngs):
        counts |= Counter({rgb: n for n, rgb in image.getcolors(image.width * image.height) or ()})
    ranked = [rgb for rgb, _ in counts.most_common()]
    # The commonest colours are the fills. The rest are the edges of letters, and may be coarse.
    coarse = {tuple(part >> 5 for part in rgb): rgb for rgb in reversed(ranked)}
    palette = np.array(list(dict.fromkeys([*ranked[:_EXACT_COLOURS], *coarse.values()]))[:255])
    nearest = np.zeros(2**24, np.uint8)
    for colours in np.array_split(np.array(ranked), len(ranked) // 4096 + 1):
        distances = ((colours[:, None] - palette) ** 2).sum(axis=2)
        nearest[colours @ [1, 2**8, 2**16]] = distances.argmin(axis=1)
    frames = []
    for image in map(opened, pngs):
        packed = np.frombuffer(image.tobytes("raw", "RGBX"), "<u4") & 0xFFFFFF
        frames.append(Image.frombytes("P", image.size, nearest[packed].tobytes()))
        frames[-1].putpalette(palette.astype(np.uint8).tobytes())
    return frames
