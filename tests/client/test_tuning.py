"""`tune`: what it tries, how it chooses, and what it writes."""

import shutil
import tomllib

import nibabel
import numpy as np
import pytest

from tileloom.client.tuning.candidates import Setting, tilings
from tileloom.client.tuning.choice import Confirmation, Trial, choose, split
from toys import flat_colour, graph, make_model, noise, normal, save

TRIALS = [Trial(Setting({"stride": n}), *figures) for n, figures in enumerate([(1, 0.9), (2, 0.95), (9, 0.951)])]


def chosen_in(result):
    (chosen,) = (trial for trial in result["trials"] if trial["chosen"])
    return chosen


def test_the_fastest_within_the_loss_is_chosen():
    assert [choose(TRIALS, loss, None)[0].seconds for loss in (0, 0.01, 0.1)] == [9, 2, 1]


def test_noise_in_the_timings_never_favours_more_views():
    more, fewer = (Setting({"whole": True, "tta": "flips"} | views) for views in ({}, {"views": 2}))
    assert choose([Trial(more, 0.70, 0.9), Trial(fewer, 0.73, 0.9)], 0.01, None)[0].setting == fewer


@pytest.mark.parametrize("other", [Setting({"stride": 8}), Setting({"stride": 16}, int8=True)])
def test_a_change_needs_a_gain_beyond_the_noise(other):
    own = Trial(Setting({"stride": 16}), 1, 0.9)
    chosen = [choose([own, Trial(other, seconds, 0.9)], 0.01, None)[0].setting for seconds in (0.95, 0.85)]
    assert chosen == [own.setting, other]


@pytest.mark.parametrize(
    ("found", "seconds", "verdicts"),
    [
        ([(-0.05, (-0.09, -0.01))], 1, ["confirmed"]),
        ([(-0.05, (-0.2, 0.1))], 1, ["unsettled"]),
        ([(-0.2, (-0.3, -0.1)), (0, (0, 0))], 2, ["rejected", "confirmed"]),
        ([(-0.2, None), (-0.11, None)], 9, ["rejected", "rejected"]),
    ],
)
def test_a_choice_that_other_images_reject_gives_way_to_the_next(found, seconds, verdicts):
    def confirm(setting, best):
        assert best == TRIALS[2].setting
        return Confirmation(setting.name, best.name, *found[setting.tiling["stride"]])

    chosen, checks = choose(TRIALS, 0.1, confirm)
    assert (chosen.seconds, [check.verdict(0.1) for check in checks]) == (seconds, verdicts)


def test_no_group_is_on_both_sides():
    choosing, confirming = split(range(100), lambda index: f"patient {index // 7}", sample=20)
    assert len(choosing) == len(confirming) == 20 and min(max(choosing), max(confirming)) >= 90
    assert not {index // 7 for index in choosing} & {index // 7 for index in confirming}
    assert split(range(3), lambda _: None, sample=8) == ([0, 1, 2], [])


def test_tilings_suit_the_axes_and_the_preset_and_include_the_stored_one():
    stored = {"preset": "nnunet", "mirror_axes": [1, 2], "stride": 5}
    names = [setting.name for setting in tilings({"tiling": stored, "output": {}}, (8, 16, 16), takes_whole=False)]
    assert names == [
        *("stride 5", "stride 8x16x16", "stride 8x16x16, tta flips, views 2", "stride 8x16x16, tta flips"),
        *("stride 6x12x12", "stride 4x8x8", "default"),
    ]
    assert "whole, tta d4, views 6" in [setting.name for setting in tilings({"output": {}}, (16, 16), takes_whole=True)]


def test_the_choice_is_stored_and_comments_are_kept(cli, models, tmp_path):
    manifest = shutil.copytree(models / "conv", tmp_path / "m") / "model.toml"
    manifest.write_text("# mine\n" + manifest.read_text())
    data = (save(tmp_path / "a.png", noise(40, 40)), "--truth", save(tmp_path / "b.png", noise(40, 40) > 99), "--json")
    chosen = chosen_in(cli("tune", tmp_path / "m", *data, "--write", "--out", tmp_path).json)
    assert manifest.read_text().startswith("# mine") and (tmp_path / "tune.png").exists()
    assert chosen["tiling"].items() <= tomllib.loads(manifest.read_text())["tiling"].items()
    assert cli("evaluate", tmp_path / "m", *data).json["metrics"]["roc_auc"] == pytest.approx(chosen["quality"])


def test_a_3d_model_is_tuned_on_volumes(cli, tmp_path):
    text = "(float[N,1,8,8,4] x) => (float[N,2,8,8,4] y) { y = Conv<pads=[1,1,1,1,1,1]>(x, w) }"
    model = graph(text, w=normal(2, 1, 3, 3, 3))
    make_model(tmp_path / "m", model, "segment", "orient=RAS,zscore", activation="softmax")
    for folder, top in (("images", 255), ("truth", 1)):
        (tmp_path / folder).mkdir()
        for seed in range(4):
            nibabel.Nifti1Image(noise(12, 10, 6, seed=seed) & top, np.eye(4)).to_filename(
                tmp_path / folder / f"{seed}.nii"
            )
    data = (tmp_path / "images", "--truth", tmp_path / "truth", "--out", tmp_path / "out", "--json")
    ran = cli("tune", tmp_path / "m", *data)
    assert (ran.json["metric"], ran.json["images"], ran.json["other_images"]) == ("mean_dice", 2, 2)
    assert "stride 4x4x2" in [trial["name"] for trial in ran.json["trials"]] and "does not work" not in ran.err


@pytest.fixture
def colours(tmp_path):
    for index, name in enumerate(["red", "green", "blue"]):
        for level in range(4):
            save(tmp_path / "data" / name / f"{level}.png", flat_colour(*np.eye(3)[index] * (150 + level * 30)))
    return tmp_path / "data"


def test_a_classifier_is_tuned_and_no_file_of_the_users_is_lost(cli, models, colours, tmp_path):
    plot = save(tmp_path / "out" / "tune.png", noise(8, 8))
    command = ("tune", models / "colour", colours, "--out", tmp_path / "out", "--json")
    assert "--force" in cli(*command, status=2).err and plot.stat().st_size < 1000
    result = cli(*command, "--force").json
    assert (result["metric"], result["images"], chosen_in(result)["quality"]) == ("accuracy", 6, 1)
    assert not chosen_in(result)["int8"]


def test_truth_with_no_image_stops_it(cli, models, tmp_path):
    for name in ("images/a.png", "truth/a.png", "truth/b.png"):
        save(tmp_path / name, noise(8, 8) > 99)
    assert (
        "--allow-missing"
        in cli("tune", models / "conv", tmp_path / "images", "--truth", tmp_path / "truth", status=1).err
    )


def test_int8_is_chosen_only_if_it_has_a_folder_to_go_to(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tileloom.client.cli.tuning.tilings", lambda *_: [Setting({"stride": 16})])
    monkeypatch.setattr("tileloom.client.cli.tuning.runtimes", lambda *_: [])
    monkeypatch.setattr("tileloom.client.tuning.bench.Trial", lambda s, _, quality: Trial(s, 2 - s.int8, quality))
    for seed in range(4):
        save(tmp_path / f"images/{seed}.png", noise(32, 32, seed=seed))
        save(tmp_path / f"truth/{seed}.png", noise(32, 32, seed=seed) > 99)
    text = """(float[N,1,16,16] x) => (float[N,2,16,16] y) {
        a = Conv(x, first)  b = Relu(a)  c = Conv<pads=[1,1,1,1]>(b, middle)  d = Relu(c)  y = Conv(d, last) }"""
    weights = {"first": normal(16, 1, 1, 1), "middle": normal(16, 16, 3, 3) / 9, "last": normal(2, 16, 1, 1)}
    make_model(model := tmp_path / "float", graph(text, **weights), "segment", activation="softmax")
    before = (model / "model.onnx").read_bytes()
    data = (tmp_path / "images", "--truth", tmp_path / "truth", "--json")
    command = ("tune", model, *data, "--loss", 0.05, "--write", "--out", tmp_path / "out")
    ran = cli(*command)
    assert not chosen_in(ran.json)["int8"] and "--int8 FOLDER" in ran.err
    cli(*command, "--int8", model, "--force", status=2)
    result = cli(*command, "--int8", tmp_path / "int8").json
    assert chosen_in(result)["int8"] and result["confirmations"][0]["verdict"] != "rejected"
    assert (model / "model.onnx").read_bytes() == before
    assert tomllib.loads((tmp_path / "int8/model.toml").read_text())["quantized"]
    cli("evaluate", tmp_path / "int8", *data)
