import pickle

import numpy as np

from qcnet.core.mapped import Mapped


def test_arrays_travel_as_a_path_and_the_file_goes_with_the_list(tmp_path):
    (tmp_path / "killed.mapped").touch()
    rng = np.random.default_rng(0)
    items = [(rng.integers(9, size=n, dtype=np.uint8), rng.random((n, 3)).T) for n in (0, 7, 9000)]
    mapped = Mapped(items, tmp_path)
    assert mapped[1] is items[1] and not list(tmp_path.iterdir())
    forwarded = pickle.dumps(pickle.loads(pickle.dumps(mapped)))  # as a rank does to its loaders
    assert len(forwarded) < 1000
    np.testing.assert_equal(list(received := pickle.loads(forwarded)), items)
    assert not received[2][1].flags.writeable and received[2][1].flags.aligned
    del mapped
    assert not list(tmp_path.iterdir())
