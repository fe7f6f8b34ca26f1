"""Time one fit and prediction by the misvm or mil package. It runs in their environment.

Usage: peer_classic.py METHOD FOLD.npz. It prints the CPU seconds and the predictions as JSON.
"""

import json
import sys
import time
from types import SimpleNamespace

import numpy as np


def _create_nsk(gamma, C):
    from misvm import NSK

    return NSK(kernel="rbf_fs", gamma=gamma, C=C, scale_C=False, verbose=False)


def _create_miles(gamma, C):
    # The package imports TensorFlow for its attention model, which MILES does not use.
    sys.modules["mil.models.bag_level.deep_attention"] = SimpleNamespace(
        AttentionDeepPoolingMil=None
    )
    from mil.models import MILES

    return MILES(sigma2=1 / gamma, C=C)


def _create_pooling(gamma, C):
    from mil.bag_representation import ArithmeticMeanBagRepresentation
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    svm = SVC(gamma=gamma, C=C, class_weight="balanced")
    return make_pipeline(ArithmeticMeanBagRepresentation(), svm)


def main():
    fold = np.load(sys.argv[2])
    factories = {"nsk": _create_nsk, "miles": _create_miles, "pooling": _create_pooling}
    method = factories[sys.argv[1]](float(fold["gamma"]), float(fold["C"]))
    train, test = (np.split(fold[part], fold[f"{part}_offsets"]) for part in ("train", "test"))
    signs = 2.0 * fold["y"] - 1
    times = []
    while len(times) < 5 and sum(times) < 2:
        start = time.process_time()
        method.fit(train, signs)
        predicted = method.predict(test) > 0
        times.append(time.process_time() - start)
    print(json.dumps({"seconds": min(times), "predicted": predicted.tolist()}))


if __name__ == "__main__":
    main()
