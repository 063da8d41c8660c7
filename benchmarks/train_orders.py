"""Each of the eight orders at paper size, against the plain version of that order. The worst one counts."""

import sys

from benchmarks.paper_size import compare_training, stc
from captioning.model.config import ORDERS


def run():
    results = {}
    for order in ORDERS:
        results[order] = compare_training(*stc(order), repeats=1)
        print(order, results[order], file=sys.stderr)
    ratios = {order: result["ours"] / result["baseline"] for order, result in results.items()}
    worst = min(ratios, key=ratios.get)
    return results[worst] | {"order": worst, "ratios": ratios}
