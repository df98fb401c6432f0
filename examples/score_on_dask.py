"""Score a data set on a Dask cluster: python score_on_dask.py MODEL SAMPLES.npy [SCHEDULER]

Without a scheduler's address it starts a cluster on this machine. Needs `dask[distributed]`.
"""

import sys
from contextlib import nullcontext

import numpy as np
from dask.distributed import Client, LocalCluster

from microinterp import Interpreter


def classify(samples: np.ndarray, model: Interpreter) -> np.ndarray:
    return model.predict(samples)[0].argmax(axis=-1)


def score(client: Client, model_path: str, samples: np.ndarray, batch: int = 1024) -> np.ndarray:
    """The class of each sample. An interpreter pickles, so each worker loads the model once."""
    model = client.scatter(Interpreter(model_path, num_threads=1), broadcast=True, hash=False)
    batches = [samples[start : start + batch] for start in range(0, len(samples), batch)]
    return np.concatenate(client.gather(client.map(classify, batches, model=model)))


def local_cluster() -> LocalCluster:
    return LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")


def main(model_path: str, samples_path: str, scheduler: str | None = None) -> None:
    cluster = nullcontext(scheduler) if scheduler else local_cluster()
    with cluster as address, Client(address) as client:
        classes = score(client, model_path, np.load(samples_path))
    for label, count in zip(*np.unique(classes, return_counts=True), strict=True):
        print(f"class {label}: {count}")


if __name__ == "__main__":
    main(*sys.argv[1:])
