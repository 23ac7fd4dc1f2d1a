"""Alter saved states and seal them again. What `load` does not refuse must then work.

Run it with numba's bounds checks on: `python tests/states/fuzz.py ROUNDS [FIXTURE ...]`.
"""

import contextlib
import resource
import sys
import warnings
from pathlib import Path

import numpy as np

import streammetrics as sm
from streammetrics.core import saving

NUMBERS = [0, -1, 1, 2, 7, 1000, 2**31, 2**40, 2**62, -(2**63)]
VALUES = [*NUMBERS, 10**30, None, "x", [], {}, 0.5, float("nan"), [[1]]]


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places(child)


def alter(tree, random):
    found = list(places(tree))
    arrays = [(node, key) for node, key in found if isinstance(node[key], np.ndarray)]
    pool = arrays if random.random() < 0.7 else found
    node, key = pool[random.integers(len(pool))]
    if not isinstance(node[key], np.ndarray) or not node[key].size:
        node[key] = VALUES[random.integers(len(VALUES))]
        return
    array = node[key].copy()
    odd = [*NUMBERS, np.nan, np.inf] if array.dtype.kind == "f" else NUMBERS
    array.flat[random.integers(array.size)] = odd[random.integers(len(odd))]
    whole = node[key]
    shapes = [
        whole[:-1],
        whole[..., :-1],
        whole[::-1],
        whole[:, :-1] if whole.ndim > 1 else whole[1:],
        whole.repeat(2, whole.ndim // 2),
        whole.ravel(),
        np.concatenate([whole, whole], -1),
    ]
    node[key] = array if random.random() < 0.6 else shapes[random.integers(len(shapes))]


def not_refused(saved, name):
    """Alter the part of a state that has this name 150 times, and give the states that load."""
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        tree = saving.decode(saved)
        alter(next(node[key] for node, key in places(tree) if key == name), random)
        try:
            loaded = sm.from_bytes(saving.encode(tree))
        except ValueError:
            refused += 1
        else:
            yield loaded
    assert refused > 30


def use(loaded, path):
    """Results may be wrong, and a merge may be refused, but nothing else may fail."""
    loaded.compute()
    loaded.tidy()
    for ours, theirs in ((sm.load(path), loaded), (loaded, sm.load(path))):
        with contextlib.suppress(ValueError):
            ours.merge(theirs)
        ours.compute()


def main(rounds, names):
    warnings.simplefilter("ignore")
    refused = 0
    for path in sorted(Path(__file__).parent.glob("version-*/*.sm")):
        if names and path.stem not in names:
            continue
        print(path.stem, file=sys.stderr)
        random = np.random.default_rng(list(path.stem.encode()))
        for _ in range(rounds):
            tree = saving.decode(path.read_bytes())
            alter(tree, random)
            try:
                loaded = sm.from_bytes(saving.encode(tree))
            except ValueError:
                refused += 1
            else:
                use(loaded, path)
    print(refused)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    main(int(sys.argv[1]), sys.argv[2:])
