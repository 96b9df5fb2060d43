"""`qcnet predict`: each slide's choices and merged nuclei, then the cohort's tables and report."""

from collections import Counter
from pathlib import Path

from qcnet.core.locks import exclusive
from qcnet.core.progress import say
from qcnet.prediction.cohort import Cohort
from qcnet.prediction.pipeline import Pipeline
from qcnet.prediction.plan import Plan
from qcnet.prediction.report import write_report
from qcnet.prediction.results import folder_name, mark_current, protect_inputs, state
from qcnet.prediction.settings import PredictSettings
from qcnet.prediction.summary import FAILED
from qcnet.prediction.tables import write_tables
from qcnet.study.memory import remember

_MOST_PASSES = 3
"""Someone who goes on labelling would keep a run going for ever."""


def predict(inputs: list[Path], out: Path, settings: PredictSettings) -> int:
    """Write every slide's outputs, then the cohort's. Returns the exit status.

    Slides whose outputs are up to date are skipped, and those whose answers change meanwhile are
    done again.
    """
    out = out.absolute()
    with exclusive(out, "predicting"):
        for _ in range(_MOST_PASSES):
            began, plan = state(out), Plan.of(inputs, out, settings)
            protect_inputs(inputs, plan.entries, out)
            pipeline = Pipeline(plan)
            cohort = Cohort(plan, pipeline.run())
            write_report(cohort)
            write_tables(cohort)
            if not pipeline.overtaken():
                break
        else:
            say("Answers or files are still changing, so the results lag them. Run this again.")
        remember(out, **settings.given())
        mark_current(out, began)
    _conclude(cohort)
    return 1 if cohort.failed else 0


def _conclude(cohort: Cohort) -> None:
    out = cohort.plan.out
    listed = {folder_name(each.slide) for each in cohort.slides if each.status != FAILED}
    if others := {path.parent.name for path in out.glob("*/patches.geojson")} - listed:
        say(
            f"{out} also holds an earlier run's outputs for {len(others)} other slides, such as "
            f"{min(others)}. They are left as they were, and are not in the tables."
        )
    for sentence in filter(None, [cohort.recommendation, cohort.area_warning]):
        say(sentence)
    statuses = Counter(each.status for each in cohort.slides)
    advice = Counter(each.action for each in cohort.advice.values())
    say(
        f"Slides: {', '.join(f'{count} {status}' for status, count in statuses.items())}; "
        f"{', '.join(f'{count} to {action}' for action, count in advice.items())}. "
        f"The report is {out / 'report.html'}"
    )
