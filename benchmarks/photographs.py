"""Many photographs on a GPU, where the host's decoding sets the pace."""

import itertools
from concurrent.futures import ThreadPoolExecutor

from harness import HERE, peer, serving, show, timed
from tileloom.client import Client, Example
from tileloom.convert import convert
from tileloom.core.limits import count_cores

TIMM_STEPS = "resize-short=235:bicubic,crop=224x224,rescale,normalize=0.485/0.456/0.406:0.229/0.224/0.225"
_CALL_IMAGES = 64


def link_photographs(run, count):
    """A folder for each class, with links to the same few photographs."""
    originals, paths = itertools.cycle(sorted(run.data.glob("cats_dogs/test_set/*/*.jpg"))), []
    for index, original in zip(range(count), originals, strict=False):
        paths.append(path := run.scratch / "photographs" / original.parent.name / f"{index}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(original)
    return paths


def classify_all(client, paths, callers):
    def call(start):
        return [result.label for result in client.classify_many("resnet", paths[start : start + _CALL_IMAGES], top_k=1)]

    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(call, range(0, len(paths), _CALL_IMAGES)))


def gpu_folder(run, count=10_240):
    """ResNet-50 with seeded weights on a folder of JPEGs, beside PyTorch with a DataLoader on every core"""
    paths, source = link_photographs(run, count), f"py:{HERE / 'peers/torch_folder.py'}:untrained"
    model = convert(source, run.scratch / "resnet", task="classify", preprocess=TIMM_STEPS, activation="softmax").folder
    theirs = peer(None, "torch_folder.py", "untrained", run.scratch / "photographs", run.device)
    for precision, found in theirs.items():
        show(f"PyTorch in {precision} ({found['settings']})", count / found["seconds"], "images/s")

    def report(label, function, *arguments):
        seconds, _ = timed(function, *arguments, repeats=2)
        ratios = {f"PyTorch_in_{precision}": found["seconds"] / seconds for precision, found in theirs.items()}
        show(label, count / seconds, "images/s", **ratios)

    for precision, workers in [
        *((each, 1) for each in run.precisions),
        (run.precisions[-1], max(count_cores() // 4, 2)),
    ]:
        with (
            serving(run, model, "--precision", precision, "--workers", workers) as (address, _),
            Client(address, connections=4 * workers) as client,
        ):
            report(f"Classify in {precision}, {workers} worker(s)", classify_all, client, paths, 4 * workers)
            if workers == 1:
                examples = [Example(path, label="0") for path in paths]
                report(f"Evaluate in {precision}", client.evaluate, "resnet", examples)
