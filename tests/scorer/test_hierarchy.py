import numpy as np
import pytest
from scipy import optimize, special

from qcnet.scorer.hierarchy import Observed, Tier, posterior


@pytest.mark.parametrize("seed", range(3))
def test_it_is_the_dense_models_mode_covariance_and_evidence(seed):
    rng, group_of = np.random.default_rng(seed), np.array([0, 1, 0])
    options, nodes, counts = rng.normal(size=(30, 3, 4)), np.arange(30) % 3, rng.random(30)
    offered = np.arange(3) < rng.integers(2, 4, (30, 1))
    shares, mean = np.eye(3)[rng.integers(2, size=30)], rng.normal(size=4)
    top, middle, low = (rng.uniform(0.5, 2, shape) for shape in [(1, 4), (2, 2), (3, 2)])
    tiers = [Tier(np.zeros(1, int), top), Tier(np.zeros(2, int), middle), Tier(group_of, low)]
    found = posterior(Observed(options, offered, shares, counts, nodes, np.zeros(30)), mean, tiers)

    # Each slide's weights, as a linear map of 14 standard normals.
    maps = np.zeros((3, 4, 14))
    maps[:, :, :4] = np.diag(top[0])
    for slide, group in enumerate(group_of):
        maps[slide, 2:, 4 + 2 * group : 6 + 2 * group] = np.diag(middle[group])
        maps[slide, 2:, 8 + 2 * slide : 10 + 2 * slide] = np.diag(low[slide])
    design = options @ maps[nodes]

    def logs(noise):
        return special.log_softmax(np.where(offered, options @ mean + design @ noise, -99), axis=1)

    best = optimize.minimize(lambda z: z @ z / 2 - counts @ (shares * logs(z)).sum(1), np.zeros(14))
    chances = np.exp(logs(best.x))
    centred = design - np.einsum("nk,nkd->nd", chances, design)[:, None]
    hessian = np.eye(14) + np.einsum("n,nk,nkd,nke->de", counts, chances, centred, centred)
    np.testing.assert_allclose(found.means[2], mean + maps @ best.x, atol=0.01)
    covariances = maps @ np.linalg.inv(hessian) @ maps.mT
    np.testing.assert_allclose(found.covariances[2], covariances, atol=0.03)
    assert found.evidence == pytest.approx(-best.fun - np.linalg.slogdet(hessian)[1] / 2, abs=0.05)
