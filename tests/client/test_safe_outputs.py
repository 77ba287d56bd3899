"""No command loses a user's file, or mixes its outputs with another run's."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from toys import flat_colour, noise, save


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        image = noise(20, 20, seed=ord(name))
        save(tmp_path / f"images/{name}.png", image)
        save(tmp_path / f"truth/{name}.png", np.where(image > 100, 255, 0).astype(np.uint8))
    return tmp_path


@pytest.fixture
def run(cli, address):
    return lambda *arguments, **options: cli(*arguments, "--server", address, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_segment_keeps_the_truth(run, folder):
    before = contents(folder / "truth")
    assert "--force" in run("segment", "identity", "images", "--out", "truth", status=2).err
    assert contents(folder / "truth") == before
    run("segment", "identity", "images", "--out", "truth", "--force")
    assert contents(folder / "truth") != before


@pytest.mark.parametrize(("command", "name"), [("classify", "scores.csv"), ("features", "features.npz")])
def test_a_file_is_replaced_only_if_it_is_an_earlier_output(run, folder, models, command, name):
    graph = shutil.copy(models / "colour/model.onnx", folder)
    run(command, "colour", "images", "--out", graph, status=2)
    assert (folder / "model.onnx").read_bytes() == (models / "colour/model.onnx").read_bytes()
    for _ in range(2):
        run(command, "colour", "images", "--out", name)
    assert {path.name for path in folder.glob(".*")} <= {".tileloom"}


def test_a_corrected_table_is_the_users(run, folder):
    run("classify", "colour", "images", "--out", "scores.csv")
    (folder / "scores.csv").write_bytes(b"".join((folder / "scores.csv").read_bytes().splitlines(keepends=True)[:-1]))
    (folder / "copy.csv").write_text((folder / "scores.csv").read_text())
    for name in ("scores.csv", "copy.csv"):
        assert "--force" in run("classify", "colour", "images", "--out", name, status=2).err


def test_a_corrected_mask_is_the_users(run, folder):
    run("segment", "identity", "images", "--out", "masks")
    save(folder / "masks/a.png", np.zeros((20, 20), np.uint8))
    assert "masks/a.png" in run("segment", "identity", "images", "--out", "masks", status=2).err


def test_outputs_are_written_through_links_and_keep_their_mode(run, folder):
    run("segment", "identity", "images", "--out", "masks")
    (folder / "masks/a.png").rename(folder / "kept.png")
    (folder / "masks/a.png").symlink_to(folder / "kept.png")
    (folder / "masks/b.png").chmod(0o600)
    run("segment", "identity", "images", "--out", "masks", "--threshold", 0)
    assert np.asarray(Image.open(folder / "kept.png")).all()
    assert (folder / "masks/b.png").stat().st_mode & 0o777 == 0o600


def test_two_models_masks_never_lie_together(run, folder):
    run("segment", "identity", "images", "--out", "masks", "--probabilities")
    assert "another model" in run("segment", "conv", "images/a.png", "--out", "masks", status=2).err
    (folder / "images/b.png").write_bytes(b"broken")
    run("segment", "conv", "images", "--out", "masks", status=1)
    assert set(contents(folder / "masks")) == {"a.png", "c.png"}
    run("segment", "identity", "images/a.png", "--out", "masks", "--force")
    run("segment", "identity", "images/c.png", "--out", "masks")
    run("segment", "conv", "images/a.png", "--out", "masks/other")
    assert "different models" in run("score", "masks", "--truth", "truth", status=2).err


def test_a_run_that_fails_altogether_keeps_the_earlier_outputs(run, folder):
    run("segment", "identity", "images", "--out", "masks")
    run("classify", "colour", "images", "--out", "scores.csv")
    before = contents(folder / "masks"), (folder / "scores.csv").read_text()
    for path in (folder / "images").iterdir():
        path.write_bytes(b"broken")
    run("segment", "conv", "images", "--out", "masks", status=1)
    run("classify", "colour", "images", "--out", "scores.csv", status=1)
    assert (contents(folder / "masks"), (folder / "scores.csv").read_text()) == before


def test_score_cuts_an_array_where_its_mask_was_cut(run, folder):
    direct = run("evaluate", "identity", "images", "--truth", "truth", "--threshold", 0.9, "--json").json
    run("segment", "identity", "images", "--out", "masks", "--probabilities", "--threshold", 0.9)
    assert run("score", "masks", "--truth", "truth", "--json").json["metrics"] == direct["metrics"]
    np.save(folder / "masks/a.npy", np.load(folder / "masks/b.npy"))
    assert "masks/*.png" in run("score", "masks", "--truth", "truth", status=2).err
    assert run("score", "masks/*.png", "--truth", "truth", "--json").json["confusion"] == direct["confusion"]


def test_a_full_disk_is_one_line(run, folder, monkeypatch):
    connect = sqlite3.connect

    def cramped(path):
        database = connect(path)
        database.execute("PRAGMA max_page_count = 1")
        return database

    monkeypatch.setattr(sqlite3, "connect", cramped)
    assert "disk is full" in run("classify", "colour", "images", "--out", "scores.csv", status=1).err
    assert {path.name for path in folder.iterdir()} == {"images", "truth"}


def test_a_second_command_is_turned_away_and_sigterm_leaves_nothing(run, folder, address):
    os.mkfifo(folder / "images/d.png")
    call = ["classify", "colour", "images", "--out", "out/scores.csv"]
    first = subprocess.Popen([sys.executable, "-m", "tileloom.client.cli", *call, "--server", address])
    try:
        with (folder / "images/d.png").open("wb"):  # Returns once the command is reading it.
            assert "another tileloom command" in run(*call[:2], "truth", *call[3:], status=2).err
            first.send_signal(signal.SIGTERM)
        assert first.wait(60) == 128 + signal.SIGTERM
    finally:
        first.kill()
    assert not list((folder / "out").iterdir())


def test_an_output_inside_the_data_neither_hides_nor_adds_images(run, folder):
    for name, colour in (("red", (200, 0, 0)), ("green", (0, 200, 0)), ("blue", (0, 0, 200))):
        save(folder / f"data/{name}/{name}.jpg", flat_colour(*colour))
    for out in ("data/red", "data/report", "data/red"):
        assert run("evaluate", "colour", "data", "--out", out, "--json").json["count"] == 3
    for out in ("data/masks", "data", "data", "data/more"):
        assert len(run("segment", "identity", "data", "--out", out, "--json").json) == 3


@pytest.mark.parametrize("images", ["data/test", "data/test/**/*.png"])
def test_links_add_no_images(run, folder, images):
    for name in ("test/red/a", "test/green/b", "train/red/c"):
        save(folder / f"data/{name}.png", flat_colour(200, 0, 0))
    for link, target in {"red/up": "..", "green/up": "..", "up": "..", "loop": "loop", "alias": "red"}.items():
        (folder / "data/test" / link).symlink_to(target)
    rows = run("evaluate", "colour", images, "--json").json["per_item"]
    assert [row["item"] for row in rows] == ["data/test/green/b.png", "data/test/red/a.png"]


def test_names_that_are_not_utf8(cli, run, folder):
    for place, colour in ((b"caf\xe9", (200, 0, 0)), (b"th\xe9", (0, 200, 0))):
        for index in range(5):
            save(folder / os.fsdecode(b"data/%s/\xe9t\xe9%d.png" % (place, index)), flat_colour(*colour))
    assert cli("fit", "data", "--head", "nearest", "--out", "model", "--json").json["labels"] == ["caf%E9", "th%E9"]
    cli("classify", "model", "data", "--out", "scores.csv")
    assert run("score", "scores.csv", "--out", "report", "--json").json["metrics"]["accuracy"] == 1
    run("segment", "identity", "data", "--out", "masks")
    assert run("evaluate", "identity", "data", "--truth", "masks", "--out", "report", "--json").json["count"] == 10
