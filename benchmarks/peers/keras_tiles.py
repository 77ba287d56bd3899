"""Keras's predict on every tile at stride 5, channels-last, with oneDNN, at its best batch size."""

import json
import os
import sys
import time

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # Faster, but off by default on some processors.

import keras
import numpy as np
from keras import layers
from retina_weights import read_convolutions, unet

path, weights = sys.argv[1:]
convolutions = read_convolutions(weights)


def convolve(x, number):
    kernel, bias = convolutions[number]
    layer = layers.Conv2D(len(bias), kernel.shape[2:], padding="same", activation="relu")
    result = layer(x)
    layer.set_weights([kernel.transpose(2, 3, 1, 0), bias])
    return result


tile = keras.Input((48, 48, 1))
logits = unet(tile, convolve, layers.MaxPooling2D(), lambda a, b: layers.concatenate([layers.UpSampling2D()(a), b]))
model = keras.Model(tile, layers.Softmax()(logits))


def run(image, batch):
    started = time.perf_counter()
    tiles = np.lib.stride_tricks.sliding_window_view(image, (48, 48))[::5, ::5]
    results = model.predict(tiles.reshape(-1, 48, 48, 1), batch, verbose=0)[..., 1]
    total, count = np.zeros_like(image), np.zeros_like(image)
    for (row, column), result in zip(np.ndindex(tiles.shape[:2]), results, strict=True):
        place = np.s_[5 * row : 5 * row + 48, 5 * column : 5 * column + 48]
        total[place] += result
        count[place] += 1
    return time.perf_counter() - started, total / count


image = np.load(path)
best = min((8, 16, 32, 64), key=lambda size: min(run(image[:83, :363], size)[0] for _ in range(2)))
seconds, result = run(image, best)
np.save(saved := f"{path}.keras.npy", result)
print(json.dumps({"seconds": seconds, "saved": saved, "settings": f"batch {best}"}))
