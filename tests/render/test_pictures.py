import io
import sys
import weakref
from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path as Line
from PIL import Image, ImageSequence

import berry_gym
from berry_gym import Change
from berry_gym.envs.catalogue import make_world
from berry_gym.envs.ids import SHIPPED
from berry_gym.render.frames import gif_bytes, gif_parts, looks, tile
from berry_gym.render.viewer import Viewer
from berry_gym.worlds import BERRY_SMALL, Thing


@pytest.mark.parametrize("world", [*SHIPPED, BERRY_SMALL.extend("Plain", kinds=[Thing(n) for n in "fgh"])])
def test_kinds_differ_in_shape_when_colour_is_taken_away(world):
    tiles = [np.array(tile(shape, "#888888", 24), float) for shape, _ in looks(make_world(world).world).values()]
    assert min(np.abs(one - other).mean() for one, other in combinations(tiles, 2)) > 10


@pytest.mark.parametrize(
    ("world", "variable", "value"),
    [("BerrySmall", "health", 30), ("OrangeBoostSmall", "boost", 9), ("ToolCrafting", "holds_wood", 1)],
)
@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_health_boost_and_inventory_show(world, variable, value, mode):
    env = make_world(world, render_mode=mode)
    env.reset(seed=0)
    before = env.render()
    env.intervene(Change(variables={variable: value}))
    assert not np.array_equal(env.render(), before)


def test_a_text_picture_reads_back_as_a_map():
    env = make_world("DrunkDwarf", level=3, render_mode="ansi")
    first = env.reset(seed=0)[0]
    again = make_world("DrunkDwarf", map=env.render().partition("tick")[0])
    assert np.array_equal(again.reset()[0], first)


def test_a_notebook_shows_an_env_even_before_reset():
    assert Image.open(io.BytesIO(make_world("Berry")._repr_png_())).width == 700


def test_the_window_shows_the_frame_and_names_its_extra(monkeypatch):
    import pygame

    human, array = (make_world("BerrySmall", render_mode=mode) for mode in ("human", "rgb_array"))
    human.reset(seed=0), array.reset(seed=0)
    assert np.array_equal(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), array.render())
    human.close()
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(ModuleNotFoundError, match="'window' extra"):
        human.reset()


def test_a_gif_keeps_every_frame_and_its_colours():
    env = make_world("OrangeBoostSmall", render_mode="rgb_array")
    env.reset(seed=0)
    frames = [(env.step(0), env.render())[1] for _ in range(9)]
    gif = Image.open(io.BytesIO(gif_bytes(frames)))
    gif.seek(8)
    assert gif.n_frames == 9
    assert np.abs(np.array(gif.convert("RGB"), int) - frames[-1]).mean() < 3


def test_a_page_is_saved_over_an_earlier_page_and_no_other_file(tmp_path):
    Viewer("first").save(page := tmp_path / "episode.html")
    assert "second" in Viewer("second").save(page).read_text()
    (notes := tmp_path / "notes.html").write_text("<p>mine</p>")
    with pytest.raises(FileExistsError, match="not an episode's page"):
        Viewer("third").save(notes)
    assert notes.read_text() == "<p>mine</p>"


def test_a_drawn_graph_names_its_nodes_and_durations():
    ax = berry_gym.draw_graph(make_world("OrangeBoost").truth.graph(), Figure().subplots())
    assert {"use_orange", "boost", "reward_red", "50 ticks"} <= {text.get_text() for text in ax.texts}


def test_a_drawn_graph_shows_marks_and_tells_latent_variables_apart():
    ax = berry_gym.draw_graph(make_world("Confounded").truth.graph(hidden=True), Figure().subplots())
    borders = {text.get_text(): text.get_bbox_patch().get_linestyle() for text in ax.texts if text.get_text()}
    assert (borders["spotted"], borders["rotten"]) == ("solid", "dashed")


@pytest.mark.parametrize("name", ["Switches", "ToolCrafting"])
def test_a_drawn_edge_touches_no_other_node(name):
    figure = Figure(figsize=(8, 4.2))
    ax = berry_gym.draw_graph(make_world(name).truth.graph(), figure.add_axes((0, 0, 1, 1)))
    figure.draw_without_rendering()
    areas = {text.get_position(): text.get_window_extent().padded(6) for text in ax.texts if text.get_text()}
    edges = [text for text in ax.texts if not text.get_text()]
    assert len(edges) > 10
    for edge in edges:
        line = edge.arrow_patch.get_path().to_polygons(closed_only=False)[0]
        others = [area for place, area in areas.items() if place not in (edge.xy, edge.xyann)]
        assert not any(Line(line).intersects_bbox(area, filled=False) for area in others)


def test_a_gif_is_written_without_keeping_its_frames():
    drawn = []

    def frames():
        for shade in range(20):
            drawn.append(weakref.ref(frame := np.full((8, 8, 3), shade, np.uint8)))
            yield frame

    assert max(sum(ref() is not None for ref in drawn) for _ in gif_parts(frames())) <= 4


def test_each_frame_of_a_gif_is_exact_wherever_it_changes_and_if_it_does_not():
    frames = [np.zeros((9, 14, 3), np.uint8)]
    for box, channel in [(np.s_[2:5, 3:9], 0), (np.s_[8:, 13:], 2), (np.s_[:0], 0), (np.s_[:1, :1], 1), (np.s_[:], 2)]:
        frames.append(frames[-1].copy())
        frames[-1][box][..., channel] += 100
    shown = [
        np.array(each.convert("RGB")) for each in ImageSequence.Iterator(Image.open(io.BytesIO(gif_bytes(frames))))
    ]
    assert np.array_equal(shown, frames)
