"""Fit one estimator on one fold, in a separate process, to isolate its peak memory.

Usage: peer_misvm.py MODULE:CLASS PARAMETERS_AS_JSON FOLD.npz. It prints "ready", waits for a line
of input, and prints its measurements as JSON.
"""

import json
import pkgutil
import sys
import time

import numpy as np


def main():
    method = pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))
    fold = np.load(sys.argv[3])
    train, test = (np.split(fold[part], fold[f"{part}_offsets"]) for part in ("train", "test"))
    input("ready\n")  # the parent records the RSS before the fit
    start = time.process_time()
    method.fit(train, 2.0 * fold["y"] - 1)
    predicted = method.predict(test) > 0
    seconds = time.process_time() - start
    # The package minimises the negated dual, whose optimum equals that of the primal.
    objective = -float(getattr(method, "_objective", np.nan))
    print(json.dumps({"seconds": seconds, "predicted": predicted.tolist(), "objective": objective}))


if __name__ == "__main__":
    main()
