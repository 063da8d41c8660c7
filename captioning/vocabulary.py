"""Words to ids, and ids back to readable text."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain, takewhile

PAD, START, END, UNKNOWN = 0, 1, 2, 3
SPECIAL_WORDS = ["<pad>", "<start>", "<end>", "<unk>"]

# The inside of a character class: scripts that are written without spaces, with their punctuation.
UNSPACED = (
    "\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u3001-\u312f\u31f0-\u31ff\uff01-\uff9f"  # kana, Bopomofo, full-width forms
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
CLITICS = frozenset(["n't", "'s", "'m", "'d", "'ll", "'re", "'ve"])

_starts_unspaced = re.compile(f"[{UNSPACED}]").match
_NO_SPACE_BEFORE = CLITICS | set(".,;:!?%)]}”»…।॥،؛؟۔")
_NO_SPACE_AFTER = set("([{$#“«„¿¡")


class Vocabulary:
    def __init__(self, words: list[str]) -> None:
        self.words = words
        self._ids = {word: index for index, word in enumerate(words) if index > UNKNOWN}

    @classmethod
    def build(cls, token_lists: Iterable[Iterable[str]], min_count: int) -> "Vocabulary":
        counts = Counter(chain.from_iterable(token_lists))
        kept = [word for word, count in counts.items() if count >= min_count]
        return cls(SPECIAL_WORDS + sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token, UNKNOWN) for token in tokens]

    def decode(self, ids: Iterable[int]) -> str:
        before_end = takewhile(lambda index: index != END, ids)
        return _join(self.words[index] for index in before_end if index not in (PAD, START))


def _join(tokens: Iterable[str]) -> str:
    pieces: list[str] = []
    in_quotes = False
    for token in tokens:
        if pieces:
            previous = pieces[-1]
            touches = (
                token in _NO_SPACE_BEFORE
                or previous in _NO_SPACE_AFTER
                or (in_quotes and '"' in (previous, token))
                or (_starts_unspaced(previous) and _starts_unspaced(token))
            )
            if not touches:
                pieces.append(" ")
        in_quotes ^= token == '"'
        pieces.append(token)
    return "".join(pieces)
