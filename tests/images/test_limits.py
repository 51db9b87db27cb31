"""What is done past each limit that the manual states."""

import json
import re

from PIL import Image

from tests.support.images import dot_of, needs_graphviz, said
from tests.support.traces import trace_of, write_script
from vizgrad.render.images import Options, gif, render
from vizgrad.render.images.formats import image_of


@needs_graphviz
def test_a_png_is_scaled_down_to_what_viewers_can_open(tmp_path):
    source = "digraph { a [shape=box width=400 height=0.5] }"
    (tmp_path / "a.png").write_bytes(image_of(source, ".png", Options()))
    with Image.open(tmp_path / "a.png") as image:
        assert 15_000 < image.width <= 15_840


@needs_graphviz
def test_a_gif_is_drawn_smaller_to_fit_its_pixels(demo, tmp_path, monkeypatch):
    def pixels(**limits):
        for name, value in limits.items():
            monkeypatch.setattr(gif, name, value)
        render(demo, tmp_path / "a.gif", Options(step=1))
        with Image.open(tmp_path / "a.gif") as image:
            return image.width * image.height

    legible = pixels(_FILM_PIXELS=1)
    assert 45_000 < pixels(_MOST_PIXELS=50_000) < 51_000 < legible


def test_a_long_source_is_cut_down_to_the_lines_around_the_finding(tmp_path):
    padding = [f"unrelated_{number} = 0" for number in range(100)]
    story = ["y = torch.ones(2, requires_grad=True).exp()", "y.mul_(3)", "y.sum().backward()"]
    lines = ["import torch", *padding[:50], story[0], *padding[50:], *story[1:]]
    text = said(dot_of(trace_of("\n".join(lines), tmp_path), tmp_path))
    assert all(line in text for line in [*story, padding[49], padding[99], "⋮"])
    assert len(re.findall("unrelated", text)) + len(story) <= 28


def test_a_finding_in_three_files_shows_them_all(tmp_path):
    write_script("def save(x): return x.exp()", tmp_path, "limits_saver.py")
    write_script("def write(y): y.mul_(3)", tmp_path, "limits_writer.py")
    source = """
        import torch, limits_saver, limits_writer
        y = limits_saver.save(torch.ones(2, requires_grad=True))
        limits_writer.write(y)
        y.sum().backward()
    """
    text = said(dot_of(trace_of(source, tmp_path), tmp_path))
    assert all(line in text for line in ("def save(x)", "def write(y)", "import torch"))


@needs_graphviz
def test_a_page_says_where_it_cuts_the_output_short(tmp_path):
    render(trace_of("print('§' * 150_000)", tmp_path), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    output, _ = json.JSONDecoder().raw_decode(page.partition('"output":')[2])
    assert "".join(output) == "§" * 100_000 + "\n… (cut short)"
