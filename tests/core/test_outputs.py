import errno

import numpy as np
import pytest

from tileloom.core.io.render import mask_png
from tileloom.core.outputs import check_replaceable, is_own, replacing, writing
from tileloom.wire.errors import InvalidSettings
from toys import paletted, save


def write(folder, stale=(), **files):
    with writing(folder, [folder / name for name in stale]) as stage:
        for name, text in files.items():
            stage(folder / name).write_text(text)


def test_only_unchanged_outputs_may_be_replaced(tmp_path):
    write(tmp_path, ours="1", edited="2")
    (tmp_path / "edited").write_text("3")
    (tmp_path / "theirs").write_text("1")
    check_replaceable([tmp_path / "ours", tmp_path / "new"])
    for name in ("edited", "theirs"):
        with pytest.raises(InvalidSettings, match="--force"):
            check_replaceable([tmp_path / name])
        check_replaceable([tmp_path / name], force=True)
    write(tmp_path, stale=["ours", "edited", "theirs"])
    assert sorted(path.name for path in tmp_path.glob("[a-z]*")) == ["edited", "theirs"]


def test_files_that_belong_together_change_together(tmp_path):
    write(tmp_path, a="old", b="old")
    before = set(tmp_path.iterdir())
    with pytest.raises(OSError, match=r"No space.*/b"), writing(tmp_path, [tmp_path / "b"]) as stage:
        stage(tmp_path / "a").write_text("new")
        stage(tmp_path / "b")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert (set(tmp_path.iterdir()), (tmp_path / "a").read_text()) == (before, "old")


def test_links_are_written_through_and_modes_kept(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to(real)
    with replacing(link) as path:
        path.write_text("new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o640)


def test_outputs_are_told_from_their_lookalikes_by_content(tmp_path):
    ids = np.eye(9, dtype=np.uint8)
    (tmp_path / "ours.png").write_bytes(mask_png(ids, 2))
    save(tmp_path / "theirs.png", paletted(ids, [(0, 0, 0), (255, 255, 255)]))
    for stem in ("ours", "theirs"):
        np.save(tmp_path / f"{stem}.npy", np.zeros((9, 9, 2), np.float32))
    (tmp_path / "ours.csv").write_text("file,left,right\r\na.png,4.43429293e-08,1.0\r\n")
    (tmp_path / "theirs.csv").write_text("file,left,right\r\na.png,0.25,0.75\r\n")
    np.savez(tmp_path / "ours.npz", paths=ids, labels=ids, features=ids)
    np.savez(tmp_path / "theirs.npz", features=ids, labels=ids)
    assert {path.name for path in tmp_path.iterdir() if is_own(path)} == {
        f"ours.{suffix}" for suffix in ("png", "npy", "csv", "npz")
    }
