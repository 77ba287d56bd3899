"""Folders, names and tables as users have them."""

import unicodedata
from pathlib import Path

import pytest

from tileloom.client import InvalidInput, InvalidSettings
from tileloom.client.datasets.examples import labelled_set
from tileloom.client.datasets.files import File
from tileloom.client.datasets.inputs import find_images
from tileloom.client.datasets.outputs import output_stems
from tileloom.client.datasets.pairing import pair
from tileloom.client.datasets.saved_scores import saved_scores


def files(names):
    return [File(Path(name), Path(name).parts[:-1]) for name in names.split()]


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("01_test.tif 02_test.tif", "01_manual1.gif 02_manual1.gif"),
        ("01_test.tif 02_test.tif", "01_test_mask.gif 02_test_mask.gif"),
        ("01_h.jpg 01_g.jpg", "01_h_mask.tif 01_g_mask.tif"),
        ("a1.png a10.png", "A1.PNG a10.png"),
        ("a1.png a10.png", "a1_gt.png a10_gt.png"),
        ("img_1.png img_01.png", "img_1_mask.png img_01_mask.png"),
        ("image7.png image70.png", "mask007.png mask070.png"),
        ("x/1.png y/1.png", "x/1.png y/1.png"),
        ("p1/image.png p2/image.png", "p1/mask.png p2/mask.png"),
        ("ulm_1_leftImg8bit.png bonn_1_leftImg8bit.png", "ulm_1_gtFine_labelIds.png bonn_1_gtFine_labelIds.png"),
        ("Image_01L.jpg Image_01R.jpg", "Image_01L_1stHO.png Image_01R_1stHO.png"),
        ("a.png b.png", "a_vessels.png b_vessels.png"),
        ("photo.png", "drawing.png"),
    ],
)
def test_images_and_masks_pair_by_name(images, masks):
    assert pair(files(images), files(masks)[::-1], "mask") == [file.path for file in files(masks)]


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        ("a1.png a2.png", "a10.png a2.png", "no mask"),
        ("01_test.tif", "02_manual1.gif", "no mask"),
        ("cat.png dog.png", "bird.png fish.png", "no mask"),
        ("p1_01.png p1_02.png", "p2_01.png p2_02.png", "no mask"),
        ("cat_1.png cat_2.png", "dog_1.png dog_2.png", "no mask"),
        ("1_left.png 2_left.png", "1_right.png 2_right.png", "no mask"),
        ("01_test.tif 02_test.tif", "01_manual1.gif 01_manual2.gif 02_manual1.gif", "01_manual1.gif, 01_manual2.gif"),
        ("x/1.png y/1.png", "1.png", "matches 2 images"),
    ],
)
def test_a_missing_or_doubtful_partner_is_named(images, masks, message):
    assert message in str(pair(files(images), files(masks), "mask")[0])


def test_other_files_are_passed_over_and_counted(tmp_path):
    images = ["a b/2.PNG", "a b/10.JpG", "café [1]/x.webp"]
    touch(tmp_path, *images, "Readme.txt", "a b/gt.csv", ".DS_Store", "a b/._2.PNG", "Thumbs.db", "__MACOSX/y.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "a b/loop").symlink_to(tmp_path)
    found = find_images(tmp_path)
    assert found.paths == [tmp_path / name for name in images]
    assert found.notes == ["Files passed over, as they are not images: 3."]
    assert find_images([tmp_path / "café [1]", f"{tmp_path}/*/x.*"]).paths == [tmp_path / images[2]]


def test_outputs_keep_apart():
    assert output_stems(files("x/a.png y/b.png")) == ["a", "b"]
    assert output_stems(files("x/a.png y/a.png y/a.jpg")) == ["x/a", "y/a.png", "y/a.jpg"]


CLEAN = "file,label\ncats/a.png,cat\ndogs/a.png,dog\ndogs/é b.png,dog\n"
TABLES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,\n\n"),
    "title": "Pets, January\n\n" + CLEAN,
    "case": CLEAN.upper(),
    "no header": CLEAN.partition("\n")[2],
    "windows": CLEAN.replace("/", "\\").replace("\nc", "\nC:\\pets\\c").replace("\nd", "\nC:\\pets\\d"),
    "mac accents": unicodedata.normalize("NFD", CLEAN),
    "repeated": CLEAN + CLEAN,
    "no extensions": CLEAN.replace(".png", ""),
    "pandas": ",Width,Class ID,path\n0,5,cat,cats/a.png\n1,5,dog,dogs/a.png\n2,6,dog,é b.png\n",
    "one-hot": "file;cat;dog\ncats/a.png;1,0;0,0\ndogs/a.png;FALSE;TRUE\né b.png;0;1\n",
}


def read_labels(root, text, labels=("cat", "dog")):
    touch(root, "cats/a.png", "dogs/a.png", "dogs/é b.png")
    (root / "truth.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return [example.error or example.label for example in labelled_set(root, root / "truth.csv", labels).examples]


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_a_table_gives_the_same_truth(tmp_path, form):
    assert read_labels(tmp_path, TABLES[form]) == [["cat"], ["dog"], ["dog"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "cats/a.png,dog\n", "line 2 and .*line 5 contradict"),
        (CLEAN + "x.png,dog,cat\n", "line 5: 3 cells"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("file,cat,dog\ncats/a.png,1,2\n", "line 2, column dog: expected 0 or 1"),
        ("file,label\na.png,cat\n", "several files"),
        ("file,label\n", "no rows"),
        ("file,label\nother.png,cat\n", "gives no file its label"),
        ("", "no column"),
    ],
)
def test_a_doubtful_table_is_an_error(tmp_path, text, message):
    with pytest.raises(InvalidInput, match=message):
        read_labels(tmp_path, text)


def test_a_file_never_takes_its_namesakes_row(tmp_path):
    assert read_labels(tmp_path, CLEAN.replace("dogs/a.png,dog\n", ""))[1] == "the table has no row for it"


def test_scores_with_decimal_commas(tmp_path):
    (tmp_path / "p.csv").write_text("file;cat;dog\ncat/a.png;0,25;0,75\ndog/b.png;1e-1;0.9\ndog/c.png;?;1\n")
    first, second, third = saved_scores(tmp_path / "p.csv", None).examples
    assert (first.prediction.tolist(), first.label, second.prediction.tolist()) == ([0.25, 0.75], ["cat"], [0.1, 0.9])
    assert "line 4, column cat" in third.error


@pytest.mark.parametrize(
    ("folders", "classes", "expected"),
    [
        ("00000 00017", 62, ["0", "17"]),
        ("1 2", 3, None),
        ("0 9", 10, ["0", "9"]),
        ("0 1 2 10", 11, None),
        ("1 2", 11, None),
        ("1 2", 2, None),
        ("cat dog", 2, None),
    ],
)
def test_numeric_folders_meet_an_unlabelled_model_only_where_the_order_is_sure(tmp_path, folders, classes, expected):
    touch(tmp_path, *(f"{folder}/a.png" for folder in folders.split()))
    arguments = (tmp_path, None, list(map(str, range(classes))), False)
    if expected:
        assert [example.label[0] for example in labelled_set(*arguments).examples] == expected
    else:
        with pytest.raises(InvalidSettings, match="--labels"):
            labelled_set(*arguments)


@pytest.mark.parametrize(
    ("header", "expected"),
    [("file,Cat,dog", [0.25, 0.75]), ("file,cat,dog,note", [0.25, 0.75]), ("file,0,1", [0.75, 0.25])],
)
def test_labels_pick_score_columns_by_heading_and_else_by_position(tmp_path, header, expected):
    (table := tmp_path / "scores.csv").write_text(f"{header}\ncat/a.png,0.75,0.25{',seen' * ('note' in header)}\n")
    assert saved_scores(table, None, ["dog", "cat"]).examples[0].prediction.tolist() == expected


@pytest.mark.parametrize(("text", "message"), [("file,a,b\n", "no rows"), ("file,a,b\n,0,1\n", "line 2.*no file")])
def test_scores_without_files_are_an_error(tmp_path, text, message):
    (table := tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        saved_scores(table, None)


def test_units_as_numpy_writes_them(tmp_path):
    (scores := tmp_path / "scores.csv").write_text("file,a,b\nx.png,0.1,0.9\n")
    (truth := tmp_path / "truth.csv").write_text("file,a,b\nx.png,0.000e+00,1.000e+00\n")
    assert saved_scores(scores, truth).examples[0].label == ["b"]
