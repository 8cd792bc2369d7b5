import torch
from hypothesis import given
from hypothesis import strategies as st

from everlearn.models.learners.ridge.solution import Inverse, Solution


@given(
    st.lists(
        st.tuples(st.integers(1, 5), st.sampled_from([1, 0.2, -1]), st.booleans()), max_size=12
    )
)
def test_corrections_give_what_a_new_factorization_gives(changes):
    generator = torch.Generator().manual_seed(0)
    stored, asked, sums = (
        torch.randn(rows, 64, generator=generator, dtype=torch.float64) for rows in (60, 3, 5)
    )
    gram, targets = stored.T @ stored, torch.arange(5.0)
    inverse = Inverse(lambda: gram, 0.3)
    for place, (count, weight, asks) in enumerate(changes):
        rows = stored[5 * place : 5 * place + count]
        gram += weight * rows.T @ rows
        inverse.note(rows, weight)
        expected = asked @ torch.linalg.solve(gram + 0.3 * torch.eye(64).double(), sums.T) * targets
        solution = Solution(inverse, sums, targets)
        for _ in range(4 * asks):
            torch.testing.assert_close(solution.scores(asked), expected, atol=1e-5, rtol=1e-5)
