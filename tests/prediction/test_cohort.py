"""Advice, intervals and groups, from summaries that are made to order."""

from dataclasses import replace

import numpy as np
import pytest
import scipy

from qcnet.core.geometry import Box
from qcnet.prediction.advice import advise
from qcnet.prediction.intervals import explained, mean_over_slides
from qcnet.prediction.settings import AdviceRules
from qcnet.prediction.summary import AREA, DISAGREEMENT, RESULT, Summary, quartiles, size_counts

CLEAN = Summary("s", "ok", patches=100, tissue_mm2=1, usable_mm2=1, figures={RESULT: {"pq": 0.6}})


@pytest.mark.parametrize(
    ("change", "action", "reason"),
    [
        ({}, "use", "No rule"),
        ({"usable_mm2": 0.95, "lost_mm2": {"pen": 0.05}}, "use", "No rule"),
        ({"usable_mm2": 0.8, "lost_mm2": {"fold": 0.2}}, "review", "is left out: fold."),
        ({"usable_mm2": 0.3, "lost_mm2": {"pen": 0.1, "blur": 0.6}}, "exclude", "blur 60%, pen"),
        ({"figures": {RESULT: {"pq": 0.05}}}, "review", "PQ is only 0.05"),
        ({"rejected": 40}, "review", "acceptable in 40%"),
        ({"unfamiliar": 0.9}, "review", "do not trust"),
        ({"resolution_doubt": "Its nuclei are small."}, "review", "Its nuclei are small."),
        ({"status": "partial", "message": "3 are unreadable."}, "review", "unreadable"),
        ({"status": "failed"}, "exclude", "could not be processed"),
    ],
)  # fmt: skip
def test_each_rule_gives_its_advice_and_says_why(change, action, reason):
    advice = advise([replace(CLEAN, **change)], AdviceRules())["s"]
    assert advice.action == action and reason in advice.reason


def test_outliers_stand_out_only_from_a_cohort_and_only_if_they_differ_by_much():
    rng = np.random.default_rng(0)
    traits = [{AREA: rng.normal(30, 0.1), DISAGREEMENT: rng.normal(0.3, 0.03)} for _ in range(12)]
    traits[0][AREA], traits[1][AREA], traits[2][DISAGREEMENT] = 90, 33, 0.02
    slides = [replace(CLEAN, slide=str(n), traits=each) for n, each in enumerate(traits)]

    def reviewed(slides, **rules):
        return [s for s, a in advise(slides, AdviceRules(**rules)).items() if a.action != "use"]

    assert reviewed(slides) == ["0"]
    assert reviewed(slides[:5]) == reviewed(slides, outlier_z=20) == []


def test_intervals_are_student_s_and_widen_when_slides_share_a_patient():
    values = np.random.default_rng(0).normal(0.5, 0.1, 8)
    mean, margin = mean_over_slides(values, range(8))
    assert (mean - margin, mean + margin) == pytest.approx(
        scipy.stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert mean_over_slides(values.repeat(3), np.arange(8).repeat(3)).margin == pytest.approx(
        margin
    )
    assert mean_over_slides([0.5], [0]).margin is None


def test_a_grouping_is_tested_as_by_a_one_way_anova():
    groups = np.random.default_rng(0).normal([[0], [0], [3]], 1, (3, 20))
    share, chance = explained(groups.ravel(), np.arange(3).repeat(20))
    assert chance == pytest.approx(scipy.stats.f_oneway(*groups).pvalue) and 0.5 < share < 0.8


def test_quartiles_of_area_survive_binning():
    areas = np.random.default_rng(0).lognormal(3.3, 0.5, 5000)
    assert quartiles(size_counts(areas)) == pytest.approx(np.percentile(areas, [25, 50, 75]), 0.01)


def test_rules_can_be_changed_and_groups_compared_without_redoing_a_slide(lab, capsys):
    rows = [lab.slide(name, (256, 128), seed=n) for n, name in enumerate("abcd")]
    for row in rows[:2]:
        row["regions"] = lab.regions("r.geojson", {"artefact": Box(0, 0, 128, 128)})
    lab.predict(lab.manifest(*rows))
    assert [row["advice"] for row in lab.table("slides.csv")] == ["review"] * 2 + ["use"] * 2
    assert not (lab.out / "groups.csv").exists()

    sites = ["<north>", "<north>", "south", "south"]
    manifest = lab.manifest(*(row | {"site": site} for row, site in zip(rows, sites, strict=True)))
    lab.predict(manifest, "--advice.exclude_lost", 0.4)
    assert "Up to date already: 4 of 4" in capsys.readouterr().err
    lab.predict(manifest)
    assert [
        (row["value"], row["exclude"], row["lost_share"]) for row in lab.table("groups.csv")
    ] == [
        ("<north>", "2", "0.5"),
        ("south", "0", "0.0"),
    ]
    page = lab.report()
    assert (
        "site explains" in page and "more than 40% of its tissue" in page and "<north>" not in page
    )
