"""METEOR 1.5 (Denkowski and Lavie 2014).

The jar in pycocoevalcap aligns the words. Its counts are turned into a score here, so that the bootstrap
needs no more of Java.
"""

import logging
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# METEOR's English parameters, and its weights for exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# The jar's counts. All but the chunks come in pairs: candidate, reference.
WORDS, FUNCTION_WORDS, STAGES, CHUNKS, MATCHED = slice(0, 2), slice(2, 4), slice(4, 20), 20, slice(21, 23)
COUNTS_LINE = re.compile(r"^(?:[\d.]+ ){22}[\d.]+$", re.MULTILINE)

START_SECONDS = 300
SECONDS_PER_REFERENCE = 0.05


def meteor_statistics(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> np.ndarray | None:
    """A row of counts a clip, or None, with a warning that says why, where Java gives none."""
    requests = "".join(
        " ||| ".join(["SCORE", *map(_field, captions), _field(candidate)]) + "\n"
        for candidate, captions in zip(candidates, references, strict=True)
    )
    try:
        answer = _run_jar(requests, START_SECONDS + SECONDS_PER_REFERENCE * sum(map(len, references)))
    except OSError:
        _warn("it needs Java. Install a Java runtime and put `java` on the PATH")
        return None
    except subprocess.TimeoutExpired as error:
        _warn(f"Java gave no answer in {error.timeout:.0f} seconds")
        return None
    rows = COUNTS_LINE.findall(answer.stdout)
    if len(rows) != len(candidates):
        reason = answer.stderr.strip().partition("\n")[0] or f"exit status {answer.returncode}"
        _warn(f"Java failed ({reason})")
        return None
    statistics = np.array([row.split() for row in rows], dtype=float)
    # A caption that matches a reference whole and in order is not fragmented at all.
    whole = (statistics[:, MATCHED] == statistics[:, WORDS]).all(axis=1) & (statistics[:, CHUNKS] == 1)
    statistics[whole, CHUNKS] = 0
    return statistics


def meteor_score(statistics: np.ndarray) -> np.ndarray:
    """The score of each row, which holds statistics summed over a set of clips."""
    stages = statistics[:, STAGES].reshape(-1, 4, 2, 2)  # row, stage, content or function word, side
    matches = np.einsum("rskx,s,k->rx", stages, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
    lengths = DELTA * statistics[:, WORDS] + (1 - 2 * DELTA) * statistics[:, FUNCTION_WORDS]
    with np.errstate(invalid="ignore"):  # no match at all is 0/0, and scores 0
        precision, recall = (matches / lengths).T
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        fragmentation = statistics[:, CHUNKS] / statistics[:, MATCHED].mean(axis=1)
    return np.nan_to_num(mean * (1 - GAMMA * fragmentation**BETA))


def _field(tokens: Sequence[str]) -> str:
    """The jar reads a request a line, with fields between `|||`."""
    return " ".join(" ".join(tokens).replace("|||", " ").split())


def _run_jar(requests: str, seconds: float) -> subprocess.CompletedProcess[str]:
    """Java ends at the end of its input, so it does not outlive us even if we are killed."""
    import pycocoevalcap.meteor.meteor as wrapper

    jar = Path(wrapper.__file__).with_name(wrapper.METEOR_JAR)
    java = ["java", "-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en"]
    return subprocess.run(
        [*java, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"],
        cwd=jar.parent,
        input=requests,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
    )


def _warn(reason: str) -> None:
    logging.getLogger(__name__).warning("METEOR is not computed: %s.", reason)
