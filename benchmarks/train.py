"""S-C-T at paper size, against the plain version."""

from benchmarks.paper_size import compare_training, stc


def run():
    return compare_training(*stc())
