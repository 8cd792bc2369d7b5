"""Average-linkage clustering of unit vectors, in short steps."""

import numpy as np

from ..memory.job import Steps
from ..memory.keys import Floats

_MERGES_A_STEP = 100


def cluster(units: Floats, least_similarity: float) -> Steps[list[list[int]]]:
    """Merge groups for as long as the mean similarity between two of them is at least this.

    >>> from everlearn.memory.job import run_steps
    >>> run_steps(cluster(np.array([[1, 0], [0, 1], [0.96, 0.28]], np.float32), 0.5))
    [[0, 2], [1]]
    """
    similarities = units @ units.T
    np.fill_diagonal(similarities, -np.inf)
    groups = {row: [row] for row in range(len(units))}
    nearest = similarities.argmax(axis=1) if len(units) else np.zeros(0, int)
    while len(groups) > 1:
        best = similarities[np.arange(len(units)), nearest]
        if best.max() < least_similarity:
            break
        kept, gone = sorted((first := int(best.argmax()), int(nearest[first])))
        share = len(groups[kept]) / (len(groups[kept]) + len(groups[gone]))
        merged = share * similarities[kept] + (1 - share) * similarities[gone]
        similarities[kept], similarities[:, kept] = merged, merged
        similarities[gone], similarities[:, gone] = -np.inf, -np.inf
        groups[kept] += groups.pop(gone)
        # A mean is never above both its parts, so only those nearest to one of the two can change.
        moved = np.flatnonzero((nearest == kept) | (nearest == gone))
        stale = [row for row in {*moved.tolist(), kept} if row in groups]
        nearest[stale] = similarities[stale].argmax(axis=1)
        if len(groups) % _MERGES_A_STEP == 0:
            yield
    return [sorted(rows) for rows in groups.values()]
