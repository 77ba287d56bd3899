"""Truth and predictions as people have them. Classes are proved or asked for, and all of the truth is scored."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from toys import flat_colour, noise, save

COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli, address):
    return lambda *arguments, **options: cli(*arguments, "--server", address, "--json", **options)


@pytest.fixture
def score(run):
    def call(predictions, truth, *options, status=0):
        Path("p.csv").write_text(predictions.replace(" / ", "\n"))
        Path("t.csv").write_text(truth.replace(" / ", "\n"))
        ran = run("score", "p.csv", "--truth", "t.csv", *options, status=status)
        return ran.json if ran.out else ran.err

    return call


def swatches(count=1, **folders):
    for folder, colour in folders.items():
        for index in range(count):
            save(Path(folder, f"{index}.png"), flat_colour(*COLOURS[colour]) + index)


def advice(error):
    """The options that an error offers."""
    return [shlex.split(option) for option in re.findall(r"--labels (?!as )[\w.,]+", error)]


def test_truth_without_a_prediction_fails(score):
    tables = "file,a,b / 1.png,0.9,0.1 / 2.png,0.2,0.8", "file,label / 1.png,a / 2.png,b / 3.png,b"
    report = score(*tables, "--require", "accuracy>=0.9", status=1)
    assert [row["item"] for row in report["failed"]] == ["3.png"]
    assert "3.png" in score(*tables, "--require", "accuracy>=0.9", "--allow-missing")["notes"][0]


def test_truth_without_an_image_fails(run):
    for name in ("images/a", "images/b", "truth/a", "truth/b", "truth/c"):
        save(Path(f"{name}.png"), noise(8, 8) > 127)
    for call in (["evaluate", "identity"], ["score"]):
        assert run(*call, "images", "--truth", "truth", status=1).json["failed"][0]["item"] == "truth/c.png"
        assert run(*call, "images", "--truth", "truth", "--allow-missing").json["count"] == 2
    Path("t.csv").write_text("file,label\na.png,red\nb.png,red\nc.png,red\n")
    assert run("evaluate", "colour", "images", "--truth", "t.csv", status=1).json["failed"][0]["item"] == "c.png"


@pytest.mark.parametrize("images", [["data"], ["data/train", "data/test"]])
def test_splits_are_not_classes(cli, images):
    swatches(3, **{f"data/{split}/{name}": name for split in ("train", "test") for name in ("red", "blue")})
    call = ("fit", *images, "--head", "nearest", "--out", "model", "--json")
    report = cli(*call, *advice(cli(*call, status=2).err)[-1]).json
    assert (report["labels"], report["metrics"]["accuracy"]) == (["blue", "red"], 1)


def test_a_models_labels_show_which_folders_are_classes(run):
    swatches(**{"data/day/red": "red", "data/night/red": "red", "data/night/blue": "blue"})
    assert run("evaluate", "colour", "data").json["metrics"]["accuracy"] == 1


def test_folders_numbered_from_one(run):
    swatches(**{"data/1": "red", "data/2": "green"})
    error = run("evaluate", "numbered", "data", status=2).err
    assert run("evaluate", "numbered", "data", *advice(error)[-1]).json["metrics"]["accuracy"] == 1


def test_class_ids_for_a_model_with_names(run):
    swatches(a="red", b="blue")
    Path("t.csv").write_text("file,label\na/0.png,0\nb/0.png,2\n")
    report = run("evaluate", "colour", "a", "b", "--truth", "t.csv").json
    assert (report["metrics"]["accuracy"], [row["truth"] for row in report["per_item"]]) == (1, ["red", "blue"])


def test_imagenet_folders():
    from tileloom.client.datasets.labels import LabelIndex

    labels = [f"class {number}" for number in range(1000)]
    labels[0], labels[208], labels[999] = "tench, Tinca tinca", "Labrador retriever", "toilet tissue"
    names = ("n01440764", "tench", "n02099712", "Labrador_retriever", "n02099712-Labrador_retriever")
    assert [labels.index(LabelIndex(labels).find(name)) for name in names] == [0, 0, 208, 208, 208]
    assert LabelIndex(labels[::-1]).find("n01440764") is None


PETS = "file,label / 1.png,cats / 2.png,dogs / 3.png,dogs"


@pytest.mark.parametrize(
    ("predictions", "options"),
    [
        ("file,prob_dogs,prob_cats / 1.png,0.1,0.9 / 2.png,0.8,0.2 / 3.png,0.4,0.6", "--labels cats,dogs"),
        ("file,prob_dogs,prob_cats,age / 1.png,0.1,0.9,3 / 2.png,0.8,0.2,4 / 3.png,0.4,0.6,5", ""),
        ("file,p1,p0 / 1.png,0.1,0.9 / 2.png,0.8,0.2 / 3.png,0.4,0.6", "--labels cats,dogs"),
        ("file,note,cats,dogs,label / 1.png,x,0.9,0.1,cats / 2.png,,0.2,0.8,dogs / 3.png,y,0.6,0.4,cats", ""),
        ("file,cats,dogs / 1.png,3,-1 / 2.png,-5,2 / 3.png,0.5,0.1", "--logits"),
        ("file,dogs / 1.png,0.1 / 2.png,0.8 / 3.png,0.4", ""),
        ("file,P(cats) / 1.png,0.9 / 2.png,0.2 / 3.png,0.6", "--labels cats,dogs"),
        ("file,score / 1.png,0.1 / 2.png,0.8 / 3.png,0.4", "--labels cats,dogs"),
        ("file,logit / 1.png,-3 / 2.png,2 / 3.png,-0.1", "--labels cats,dogs --logits"),
        ("file,label / 1.png,cats / 2.png,dogs / 3.png,cats", ""),
        ("file,label,score / 1.png,cats,0.9 / 2.png,dogs,0.8 / 3.png,cats,0.6", ""),
        ("file,prediction / 1.png,0 / 2.png,1 / 3.png,0", "--labels cats,dogs"),
    ],
)
def test_every_form_of_predictions_gives_the_same_figures(score, predictions, options):
    rows = score(predictions, PETS, *options.split())["per_item"]
    assert [(row["truth"], row["label"]) for row in rows] == [("cats", "cats"), ("dogs", "dogs"), ("dogs", "cats")]


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        ("file,p_dog,p_cat / 1.png,0.1,0.9", "--labels cats,dogs", "p_dog would be read as cats"),
        ("file,score / 1.png,0.1 / 2.png,0.8", "", "--labels cats,dogs or --labels dogs,cats"),
        ("file,prediction / 1.png,0 / 2.png,1", "", "class ids"),
        ("file,label,prob / 1.png,cats,0.9 / 2.png,dogs,0.9", "", 'head it "confidence"'),
    ],
)
def test_predictions_that_can_be_read_in_two_ways(score, predictions, options, message):
    assert message in score(predictions, PETS, *options.split(), status=2)


@pytest.mark.parametrize(
    "table",
    [
        "y_true,y_prob / 0,0.1 / 1,0.8 / 1,0.4",
        "image,y_true,y_prob,sex,age / a,0,0.1,1,30.5 / b,1,0.8,0,41.0 / c,1,0.4,1,7.25",
        "image,y_true,y_prob,patient_id,site / a,0,0.1,0,x / b,1,0.8,1,x / c,1,0.4,2,y",
        "image,y_true,benign,malignant,sex / a,0,0.9,0.1,1 / b,1,0.2,0.8,0 / c,1,0.6,0.4,1",
        "image,label,pred / a,0,0 / b,1,1 / c,1,0",
        "image,y_true,y_pred / a,0,0 / b,1,1 / c,1,0",
    ],
)
def test_one_table_with_its_own_truth_and_other_columns(run, table):
    Path("p.csv").write_text(table.replace(" / ", "\n"))
    assert run("score", "p.csv").json["confusion"] == [[1, 0], [1, 1]]


def test_columns_are_not_taken_for_the_classes_of_bare_ids(score):
    assert "add up to 1" in score(
        "file,risk,bmi / a.png,0.1,0.3 / b.png,0.9,0.5", "file,label / a.png,0 / b.png,1", status=2
    )


def test_logits_are_not_guessed(score):
    assert "--logits" in score("file,cats,dogs / 1.png,3,-1", PETS, status=1)["failed"][0]["error"]


@pytest.mark.parametrize(
    ("predictions", "truth"),
    [
        ("id,target / a,0.1 / b,0.8", "id,target / a,0 / b,1"),
        ("file,cat,dog / a.png,0.9,0.1 / b.png,0.2,0.8", "file,is_cat / a.png,1 / b.png,0"),
    ],
)
def test_truth_of_zeros_and_ones(score, predictions, truth):
    report = score(predictions, truth)
    assert (report["task"], report["metrics"]["accuracy"]) == ("classify", 1)


@pytest.mark.parametrize("tags", ["red blue", "red;blue", "red|blue", '"red, blue"', "\"['red', 'blue']\""])
def test_tags_in_one_column(score, tags):
    report = score("file,red,blue / 1.png,0.9,0.9 / 2.png,0.1,0.9", f"file,label / 1.png,{tags} / 2.png,blue")
    assert (report["task"], report["metrics"]["exact_match"]) == ("multilabel", 1)


def test_tags_are_not_taken_for_classes(cli):
    swatches(5, a="red", b="blue", c="green")
    names = {"a": "red", "b": "red blue", "c": "blue"}
    Path("t.csv").write_text("file,label\n" + "".join(f"{f}/{i}.png,{names[f]}\n" for f in names for i in range(5)))
    call = ("crossval", *names, "--truth", "t.csv", "--head", "logistic", "--folds", 2, "--json")
    assert "--task multilabel" in cli(*call, status=2).err
    assert cli(*call, "--task", "multilabel").json["labels"] == ["blue", "red"]
    assert cli(*call, "--task", "classify").json["labels"] == ["blue", "red", "red blue"]


def test_json_lines_and_parquet(run):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    truth = [{"file_name": "1.png", "labels": ["sea lion", "b"]}, {"file_name": "2.png", "labels": []}]
    scores = [{"file": "1.png", "sea lion": 0.9, "b": 0.8}, {"file": "2.png", "sea lion": 1e-9, "b": 0.6}]
    for name, rows in (("t", truth), ("p", scores)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        parquet.write_table(pyarrow.Table.from_pylist(rows), f"{name}.parquet")
    for kind in ("jsonl", "parquet"):
        assert run("score", f"p.{kind}", "--truth", f"t.{kind}").json["metrics"]["error_rate"] == 0.25


def test_a_table_in_the_place_of_the_images(run):
    for seed, (image, mask) in enumerate((("x", "9"), ("y", "3"), ("unlisted", "5"))):
        save(Path(f"data/{image}.png"), noise(8, 8, seed=seed))
        save(Path(f"data/masks/{mask}.png"), noise(8, 8, seed=seed) > 127)
    Path("data/set.csv").write_text("mask,image,label\nmasks/9.png,x.png,red\nmasks\\3.png,y.png,blue\n")
    report = run("evaluate", "identity", "data/set.csv").json
    assert (report["count"], report["metrics"]["f1"]) == (2, 1)
    assert [row["truth"] for row in run("evaluate", "colour", "data/set.csv").json["per_item"]] == ["red", "blue"]
    Path("list.txt").write_text("data/y.png\ndata/x.png\n")
    assert [row["item"] for row in run("classify", "colour", "list.txt").json] == ["data/y.png", "data/x.png"]


def test_one_array_is_not_many_images(client):
    for method in (client.classify_many, client.features_many):
        for one in (flat_colour(1, 2, 3), noise(8, 8), Path("a.png")):
            with pytest.raises(TypeError, match=r"pass \["):
                method("colour", one)
    assert len(client.classify_many("colour", np.stack([flat_colour(1, 2, 3)] * 2))) == 2
