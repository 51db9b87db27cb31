"""A run as an animation."""

from __future__ import annotations

from io import BytesIO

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
    """With one palette and no dithering, what does not change costs nothing and never flickers."""

    def opened(png: bytes) -> Image.Image:
        return Image.open(BytesIO(png)).convert("RGB")

    size = opened(pngs[0]).size
    colours: dict[tuple[int, ...], int] = {}
    for png in pngs:
        for pixels, colour in opened(png).getcolors(size[0] * size[1]) or ():
            assert isinstance(colour, tuple)
            colours[colour] = max(pixels, colours.get(colour, 0))
    commonest = sorted(colours, key=colours.__getitem__, reverse=True)
    # Pillow looks colours up by their top six bits, so one entry for each such cell is enough.
    # The commonest are the fills; the rest are the edges of letters, which may be coarser.
    cells = {tuple(part >> 5 for part in colour): colour for colour in reversed(commonest)}
    chosen = list(dict.fromkeys([*commonest[:96], *cells.values()]))[:255]
    palette = Image.new("P", (1, 1))
    palette.putpalette([part for colour in chosen for part in colour])
    return [
        opened(png).crop((0, 0, *size)).quantize(palette=palette, dither=Image.Dither.NONE)
        for png in pngs
    ]
