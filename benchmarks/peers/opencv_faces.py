"""OpenCV's Eigenfaces and Fisherfaces, with their default settings, in the same ten folds."""

import json
import sys
import time

import cv2
import numpy as np
from sklearn.model_selection import StratifiedKFold

paths = [f"{sys.argv[1]}/s{person}/{number}.pgm" for person in range(1, 41) for number in range(1, 11)]
images, ids = np.array([cv2.imread(path, cv2.IMREAD_GRAYSCALE) for path in paths]), np.arange(400) // 10
results = {}
for name, kind in (("eigenfaces", cv2.face.EigenFaceRecognizer), ("fisherfaces", cv2.face.FisherFaceRecognizer)):
    started, right = time.perf_counter(), 0
    for train, test in StratifiedKFold(10).split(images, ids):
        recognizer = kind.create()
        recognizer.train(list(images[train]), ids[train])
        right += sum(recognizer.predict(images[index])[0] == ids[index] for index in test)
    results[name] = {"seconds": time.perf_counter() - started, "accuracy": right / 400}
print(json.dumps(results))
