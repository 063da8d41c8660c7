import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tokenize import NLTKWordTokenizer

from captioning.text import tokenize
from captioning.vocabulary import END, PAD, START, UNKNOWN, Vocabulary


def round_trip(tokens):
    vocabulary = Vocabulary.build([tokens], min_count=1)
    return vocabulary.decode(vocabulary.encode(tokens))


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("A man's dog isn’t RUNNING. It sits!", "a man 's dog is n't running it sits"),
        ('he says "hi" (twice) -- then...', "he says hi twice then"),
        ("Mr. Bean cannot pay $3.50, or 1,000", "mr. bean can not pay $ 3.50 or 1,000"),
        ("a t-shirt from the U.S. at -5", "a t-shirt from the u.s. at -5"),
        ("line\r\nbreak\tand\u00a0\u200bspace\x00", "line break and space"),
        ("¿Un CAFE\u0301, señor? «Oui»", "un café señor oui"),
        ("एक आदमी गिटार बजा रहा है।", "एक आदमी गिटार बजा रहा है"),
        ("男人用iPhone拍照。", "男 人 用 iphone 拍 照"),
        ("猫がソファー", "猫 が ソ フ ァ ー"),
        ("ผู้ชายวิ่ง", "ผู้ ช า ย วิ่ ง"),
        ("남자가 달린다.", "남자가 달린다"),
        ("او می\u200cرود؟", "او می\u200cرود"),
        (" ... ?", ""),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@pytest.mark.parametrize(
    "text",
    [
        "a man's dog isn't here, he says \"go home\" (twice)... it costs $5!",
        "¿dónde está el niño?",
        "男人用 iphone 拍照，然后走了。",
        "ผู้ชายวิ่ง",
        "एक आदमी दौड़ता है।",
    ],
)
def test_decoded_text_reads_as_it_was_written(text):
    assert round_trip(tokenize(text, keep_punctuation=True)) == text


WORDS = (
    "a Man dog's isn't can't cannot gonna they're t-shirt 3.50 1,000 café नमस्ते 男人 ผู้ชาย and/or o'clock R&B"
)
sentences = st.lists(
    st.tuples(
        st.sampled_from(["", "", "(", '"', "$"]),
        st.sampled_from(WORDS.split()),
        st.sampled_from(["", "", ",", ".", "...", "!", ")", '"', "。", "%"]),
    ).map("".join),
    max_size=8,
).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(sentences, st.booleans())
def test_decoded_text_gives_its_tokens_back(text, keep_punctuation):
    tokens = tokenize(text, keep_punctuation)
    assert tokenize(round_trip(tokens), keep_punctuation) == tokens


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text(), st.booleans())
def test_any_text_gives_tokens_without_white_space(text, keep_punctuation):
    tokens = tokenize(text, keep_punctuation)
    assert " ".join(tokens).split() == tokens


@pytest.mark.parametrize("text", ["dog.", "dog's,", "t-shirt!", "gonna.", "cannot", "3d?", "they've"])
def test_the_shortcut_for_plain_words_agrees_with_nltk(text):
    assert tokenize(text, keep_punctuation=True) == NLTKWordTokenizer().tokenize(text)


def test_vocabulary_is_ordered_by_count_then_spelling():
    vocabulary = Vocabulary.build([["b", "c", "c", "rare"], ["a", "c", "a", "b"]], min_count=2)
    assert vocabulary.words[4:] == ["c", "a", "b"]
    assert len(vocabulary) == 7
    assert vocabulary.encode(["a", "rare", "<end>"]) == [5, UNKNOWN, UNKNOWN]
    assert vocabulary.decode([START, 5, PAD, 6, END, 4]) == "a b"


@pytest.mark.skipif(not shutil.which("java"), reason="the official tokenizer needs Java")
def test_tokens_agree_with_the_official_tokenizer(real_data):
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    sentences = json.loads((real_data / "msrvtt/mini.json").read_text())["sentences"]
    official = PTBTokenizer().tokenize({0: sentences})[0]
    same = [tokenize(s["caption"]) == line.split() for s, line in zip(sentences, official, strict=True)]
    assert sum(same) / len(same) >= 0.999
