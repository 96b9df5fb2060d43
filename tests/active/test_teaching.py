import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qcnet.active.teaching import most_informative


@given(st.integers(0, 2**31))
def test_each_question_adds_most_to_the_determinant_of_what_is_known(seed):
    rng = np.random.default_rng(seed)
    contrasts, chances = rng.normal(0, 2, (12, 4)), rng.random(12)
    each = contrasts[:, None] * contrasts[..., None] * (chances * (1 - chances))[:, None, None]
    known, expected = np.eye(4), []
    for _ in range(12):
        sizes = np.linalg.det(known + each)
        sizes[expected] = 0
        expected.append(int(sizes.argmax()))
        known = known + each[expected[-1]]
    assert most_informative(contrasts, chances, 20) == expected
