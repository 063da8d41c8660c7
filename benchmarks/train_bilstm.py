"""Att-BiL-SL at paper size, against eager fp32 with one caption a row."""

from benchmarks.paper_size import att_bil_sl, compare_training


def run():
    return compare_training(*att_bil_sl(), plain_rows=64)
