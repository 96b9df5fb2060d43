import pickle

import numpy as np
import pytest

from qcnet import QcnetError
from qcnet.core.shared import Shared


def test_a_large_value_travels_as_a_path_is_read_once_and_leaves_no_file(tmp_path):
    with Shared(weights := np.arange(1e5), tmp_path) as shared:
        assert shared.value is weights and not list(tmp_path.iterdir())
        task = pickle.dumps(shared)
        forwarded = pickle.dumps(pickle.loads(task))  # as a scheduler does
        assert max(len(task), len(forwarded)) < 1000
        first, second = pickle.loads(task).value, pickle.loads(forwarded).value
        assert first is second and np.array_equal(first, weights)
    assert not list(tmp_path.rglob("*.pickle"))


def test_a_file_that_changed_on_the_way_is_not_unpickled(tmp_path):
    with Shared(np.arange(1e5), tmp_path) as shared:
        received = pickle.loads(pickle.dumps(shared))
        next(tmp_path.rglob("*.pickle")).write_bytes(pickle.dumps("another"))
        with pytest.raises(QcnetError, match="changed on its way"):
            received.value  # noqa: B018
