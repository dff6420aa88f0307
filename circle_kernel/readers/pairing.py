"""Finding which judgement belongs to which answer, in a log that does not say."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_WINDOW_S = 60  # a judgement follows its answer within this long
_USUAL_S = 4  # and mostly within this long
_LATENESS = 0.01  # of similarity, for each second beyond that
_MARGIN = 0.06  # by which a pair must beat every swap with another
_MOST_CHARS = 100_000  # of a text are compared


class LogEntry(NamedTuple):
    number: int  # counted from 0
    line: int
    time_s: float
    text: str


def pair(answers: Sequence[LogEntry], judgements: Sequence[LogEntry]) -> dict[int, int]:
    """The place of each answer's judgement, by a linear assignment on TF-IDF similarity, unless in doubt."""
    from scipy.optimize import linear_sum_assignment

    if not answers or not judgements:
        return {}
    vectors = _tf_idf([each.text for each in (*answers, *judgements)])
    similarity = (vectors[: len(answers)] @ vectors[len(answers) :].T).toarray()
    delay = np.array([each.time_s for each in judgements]) - np.array([[each.time_s] for each in answers])
    later = np.array([each.number for each in judgements]) > np.array([[each.number] for each in answers])
    possible = later & (delay <= _WINDOW_S)
    # Any possible pair is worth more than none.
    worth = np.where(possible, 1 + similarity - _LATENESS * np.maximum(0, delay - _USUAL_S), 0)
    rows, columns = linear_sum_assignment(worth, maximize=True)
    made = possible[rows, columns]
    rows, columns = rows[made], columns[made]
    holder = np.full(len(judgements), -1)
    holder[columns] = rows
    every = np.arange(len(judgements))

    def is_clear(row: int, column: int) -> bool:
        others_loss = np.where(holder >= 0, worth[holder, every] - worth[holder, column], 0)
        loss = worth[row, column] - worth[row] + others_loss
        return bool(np.all(loss[possible[row] & (every != column)] >= _MARGIN))

    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if is_clear(row, column)}


def _tf_idf(texts: Sequence[str]) -> Any:
    """A sparse matrix, with a row of length 1 for each text."""
    from scipy.sparse import csr_array

    vocabulary: dict[str, int] = {}
    counts = [Counter(re.findall(r"\w\w+", text[:_MOST_CHARS].lower())) for text in texts]
    rows = np.repeat(np.arange(len(texts)), [len(each) for each in counts])
    words = np.array([vocabulary.setdefault(word, len(vocabulary)) for each in counts for word in each], int)
    rarity = 1 + np.log((1 + len(texts)) / (1 + np.bincount(words)))
    weights = (1 + np.log([count for each in counts for count in each.values()])) * rarity[words]
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
    return csr_array((weights, (rows, words)), shape=(len(texts), len(vocabulary) + 1))
