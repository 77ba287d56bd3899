"""nnUNetv2_predict with default settings, on the network that nnU-Net plans for the cases, trained for one step."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path


def main(cases, home):
    for kind in ("raw", "preprocessed", "results"):
        os.environ[f"nnUNet_{kind}"] = str(home / kind)
    os.environ.update(nnUNet_compile="f")

    import torch
    from nnunetv2.experiment_planning import plan_and_preprocess_api as planning
    from nnunetv2.run.run_training import get_trainer_from_args

    raw = home / "raw/Dataset001_Hippocampus"
    shutil.copytree(cases / "labels", raw / "labelsTr")
    (raw / "imagesTr").mkdir()
    images = list((cases / "images").iterdir())
    for image in images:
        shutil.copy(image, raw / "imagesTr" / image.name.replace(".nii", "_0000.nii"))
    described = {"channel_names": {"0": "MRI"}, "labels": {"background": 0, "anterior": 1, "posterior": 2}}
    (raw / "dataset.json").write_text(json.dumps({**described, "numTraining": len(images), "file_ending": ".nii.gz"}))
    planning.extract_fingerprints([1], num_processes=1)
    planning.plan_experiments([1])
    planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
    os.environ.update(nnUNet_n_proc_DA="0")  # Training starts no workers. Planning would fail with this.
    trainer = get_trainer_from_args("1", "3d_fullres", 0, device=torch.device("cpu"))
    trainer.num_epochs = trainer.num_iterations_per_epoch = trainer.num_val_iterations_per_epoch = 1
    trainer.run_training()
    os.environ.pop("nnUNet_n_proc_DA")

    predict = [Path(sys.executable).with_name("nnUNetv2_predict"), "-i", raw / "imagesTr", "-o", home / "masks"]
    started = time.perf_counter()
    subprocess.run([*predict, "-d", "1", "-c", "3d_fullres", "-f", "0", "-device", "cpu"], check=True)
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "model": trainer.output_folder_base, "images": str(raw / "imagesTr")}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
