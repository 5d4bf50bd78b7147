"""The result of a search for the nearest rows. It is made before the work, and each chunk of queries fills a part."""

import numpy as np

from ..kernels.scans.delivering import PADDING, Answer

_NO_FLOATS, _NO_DOUBLES = np.empty((0, 0), np.float32), np.empty((0, 0))
NO_ANSWER = Answer(_NO_FLOATS, _NO_DOUBLES, np.empty((0, 0), np.int64), 1.0)


def new_answer(queries: int, k: int, sign: float, rounded: bool) -> Answer:
    shape = queries, k
    if rounded:
        return Answer(np.empty(shape, np.float32), _NO_DOUBLES, np.empty(shape, np.int64), sign)
    return Answer(_NO_FLOATS, np.empty(shape), np.empty(shape, np.int64), sign)


def scores_of(answer: Answer) -> np.ndarray:
    return answer.scores if answer.rounded is _NO_FLOATS else answer.rounded


def part_of(answer: Answer, part: slice) -> Answer:
    if answer.rounded is _NO_FLOATS:
        return Answer(_NO_FLOATS, answer.scores[part], answer.ids[part], answer.sign)
    return Answer(answer.rounded[part], _NO_DOUBLES, answer.ids[part], answer.sign)


def answer_like(answer: Answer, queries: int) -> Answer:
    return new_answer(queries, answer.ids.shape[1], answer.sign, answer.rounded is not _NO_FLOATS)


def fill_with_padding(answer: Answer) -> None:
    answer.ids.fill(-1)
    answer.scores.fill(answer.sign * np.inf)
    answer.rounded.fill(answer.sign * PADDING)
