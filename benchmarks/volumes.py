"""Volumes, from file to file."""

import nibabel
import numpy as np
from scipy import ndimage

from harness import HERE, command, peer, serving, show, timed
from tileloom.client import Client
from tileloom.convert import convert
from tileloom.core.model.builder import Builder

STEPS = "orient=stored,window=-1000:1000"


def large_ct(run):
    """A real CT, enlarged to 512x512x100."""
    path = run.scratch / "ct.nii.gz"
    if not path.exists():
        values = nibabel.load(run.data / "volumes/nifti/ct_3mm.nii.gz").get_fdata(dtype=np.float32)
        values = ndimage.zoom(values, np.divide((512, 512, 100), values.shape), order=1).astype(np.int16)
        nibabel.save(nibabel.Nifti1Image(values, np.diag([0.7, 0.7, 1, 1])), path)
    return path


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def volumes(run):
    """a 512x512x100 CT in tiles of 96, beside MONAI: reading, the network and writing, with the model loaded"""
    ct, mask, repeats = large_ct(run), run.scratch / "ours.nii.gz", 1 if run.device == "cpu" else 4
    for name in ("UNet", "DynUNet"):
        source, folder = f"py:{HERE / 'peers/monai_volume.py'}:network", run.scratch / name
        convert(source, folder, args={"name": name}, task="segment", preprocess=STEPS, tile=96, preset="monai")
        theirs = peer("torch", "monai_volume.py", name, ct, run.scratch / "monai", run.device)
        for precision, seconds in theirs.items():
            show(f"{name}, MONAI in {precision}", seconds, "s")
        for precision in run.precisions:
            with serving(run, folder, "--precision", precision) as (address, _), Client(address) as client:
                ours, _ = timed(lambda name: client.segment(name, ct).save(mask), name, repeats=repeats)
            same = np.mean(voxels(mask) == voxels(run.scratch / "monai/fp32/ct.nii.gz"))
            label = f"{name}, tileloom in {precision}; the same class in {same:.4%} of the voxels"
            show(label, ours, "s", **{f"MONAI_in_{each}": seconds / ours for each, seconds in theirs.items()})


def nnunet(run):
    """twelve hippocampus cases in eight views, beside nnUNetv2_predict: both as whole commands"""
    home = run.scratch / "nnunet"
    theirs = peer("nnunet", "nnunet_predict.py", run.data / "volumes/hippocampus", home)
    convert(theirs["model"], home / "converted")
    ours, _ = command("segment", home / "converted", theirs["images"], "--out", home / "ours", "--device", run.device)
    pairs = zip(*(sorted((home / folder).glob("*.nii.gz")) for folder in ("masks", "ours")), strict=True)
    same = np.mean(np.concatenate([(voxels(first) == voxels(second)).ravel() for first, second in pairs]))
    show("nnUNetv2_predict", theirs["seconds"], "s")
    show(f"tileloom; the same class in {same:.4%} of the voxels", ours, "s", nnUNet=theirs["seconds"] / ours)


def volume_memory(run):
    """the peak memory of `segment` with its embedded server"""
    builder, out = Builder(), run.scratch / "masks"
    logits = builder.add(
        "Conv", "image", np.random.default_rng(0).normal(size=(100, 1, 1, 1, 1)), np.linspace(0, -1, 100)
    )
    (source := run.scratch / "many.onnx").write_bytes(
        builder.model("image", ("N", 1, 96, 96, 96), logits, 17).SerializeToString()
    )
    convert(source, run.scratch / "many", task="segment", preprocess=STEPS)
    seconds, peak = command("segment", run.scratch / "many", large_ct(run), "--out", out / "ct", "--preset", "monai")
    show(f"512x512x100 with 100 classes, in {seconds:.0f} s", peak, "MB")

    brain, steps = run.data / "volumes/brain", "orient=LIA,axes=zyx,minmax,rescale"
    convert(run.data / "models/meshnet-onnx/model.onnx", run.scratch / "meshnet", task="segment", preprocess=steps)
    seconds, peak = command(
        "segment", run.scratch / "meshnet", brain / "t1_crop.nii.gz", "--out", out / "brain", "--tile", "whole"
    )
    same = np.mean(voxels(out / "brain/t1_crop.nii.gz") == voxels(brain / "pred_whole.nii.gz"))
    show(f"MeshNet, whole, in {seconds:.0f} s; {same:.5%} as in one pass", peak, "MB")
