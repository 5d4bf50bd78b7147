import importlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from adaptive_index.neighbors import KNeighborsClassifier, ncd
from adaptive_index.neighbors.measures.compression import COMPRESSORS

TEXTS = ["the cat sat on the mat " * 3, "Grüße aus Köln", "", "buy cheap pills now, cheap pills"]


@pytest.mark.parametrize("compressor", ["zlib", "bz2", "lzma"])
def test_ncd_follows_its_formula(compressor):
    def size(text):
        return len(importlib.import_module(compressor).compress(text.encode()))

    expected = [[(size(x + y) - min(size(x), size(y))) / max(size(x), size(y)) for y in TEXTS] for x in TEXTS[:2]]
    assert_array_equal(ncd(TEXTS[:2], TEXTS, compressor=compressor), expected)


@pytest.mark.parametrize(
    "texts", [pd.Series(TEXTS, index=[3, 2, 1, 0]), pd.DataFrame({"body": TEXTS}), [text.encode() for text in TEXTS]]
)
def test_any_column_of_texts_gives_the_same(texts):
    assert_array_equal(ncd(texts), ncd(TEXTS, TEXTS))


def test_ncd_feeds_a_classifier():
    model = KNeighborsClassifier(1, metric="precomputed").fit(ncd(TEXTS), ["cat", "greeting", "empty", "spam"])
    assert model.predict(ncd(["cheap pills, buy now", "a cat sat on the mat"], TEXTS)).tolist() == ["spam", "cat"]


@pytest.mark.parametrize("compressor", ["zlib", "bz2"])
def test_a_text_at_the_limit_is_still_near_itself_and_a_longer_one_is_refused(compressor):
    text = np.random.default_rng(0).bytes(COMPRESSORS[compressor][1])
    assert ncd([text], compressor=compressor) < 0.4
    with pytest.raises(ValueError, match=f"Row 1 of Y .* too many for {compressor}"):
        ncd(["a"], ["a", text + b"!"], compressor=compressor)


@pytest.mark.parametrize(
    ("texts", "compressor", "message"),
    [("one text", "zlib", "list"), (["a", np.nan], "zlib", "Row 1 of X is nan"), (TEXTS, "zip", "compressor")],
)
def test_bad_input_is_named(texts, compressor, message):
    with pytest.raises(ValueError, match=message):
        ncd(texts, compressor=compressor)
