"""Captions to tokens, for training and for scoring alike."""

import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

import regex
from pydantic import Field

from captioning.settings import Settings
from captioning.vocabulary import CLITICS, UNSPACED


class TextConfig(Settings):
    min_count: int = Field(2, ge=1)
    max_words: int = Field(20, ge=1)
    keep_punctuation: bool = False


# NLTK knows few marks outside ASCII, and rewrites double quotes. The exceptions occur inside words.
_MARK = r'["[\p{P}--[\x00-\x7f·׳״־]]]'
_CHUNK = regex.compile(rf"(?V1)[{UNSPACED}]\p{{M}}*|{_MARK}|[^\s{UNSPACED}{_MARK}]+")
# Joiners stay, because Persian and Indic spelling needs them.
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cc}\p{Cf}\p{Cs}]--[\s\u200c\u200d]]")
_PLAIN_WORD = regex.compile(r"([-/](?=\D))?(\w+(?:-\w+)*)('s)?([-/\\.,!?])?")
_ABBREVIATION = regex.compile(r"(?:[a-z]\.){2,}|(?:mrs?|ms|dr|st|jr|sr|vs|etc|inc|bros)\.")
_PUNCTUATION = regex.compile(r"(?V1)[[\p{P}`]--[#%&*/@\\_]]+")
_TWO_WORDS_IN_ONE = frozenset(["cannot", "gimme", "gonna", "gotta", "lemme", "wanna"])


def tokenize(text: str, keep_punctuation: bool = False) -> list[str]:
    """Lower-case Penn Treebank tokens; a script without spaces gives one token a character."""
    text = text.lower()
    if text.isascii() and text.isprintable() and '"' not in text:
        chunks = text.split()
    else:
        text = _INVISIBLE.sub("", text.replace("\u200b", " ").replace("’", "'"))
        chunks = _CHUNK.findall(unicodedata.normalize("NFC", text))
    return [token for chunk in chunks for token in _chunk_tokens(chunk, keep_punctuation)]


# NLTK takes far longer than a look-up, and captions repeat their words.
@lru_cache(maxsize=200_000)
def _chunk_tokens(chunk: str, keep_punctuation: bool) -> tuple[str, ...]:
    tokens: list[str] = []
    for token in _split(chunk):
        if not _PUNCTUATION.fullmatch(token):
            tokens.append(token)
        elif keep_punctuation:
            tokens.extend(token)
    return tuple(tokens)


def _split(chunk: str) -> list[str]:
    if len(chunk) == 1 or chunk in CLITICS or _ABBREVIATION.fullmatch(chunk):
        return [chunk]
    plain = _PLAIN_WORD.fullmatch(chunk)
    if plain and plain[2] not in _TWO_WORDS_IN_ONE:
        return [part for part in plain.groups() if part]
    return _treebank()(chunk)


@cache
def _treebank() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer().tokenize
