"""Making the runs of a lesson in the Sightline tab."""

from collections.abc import Callable

from hmead.fitting.single_star import star_by_star
from hmead.provenance.catalogue_source import load_sample_source, simulate_source
from hmead.settings import Settings

from ..sightline.compare import STAR_BY_STAR
from ..sightline.frames import RunStatus
from ..sightline.tab import SightlineTab
from .definitions import MAIN_FIT, Lesson

SEED = 1


def start_lesson_runs(tab: SightlineTab, lesson: Lesson, on_complete: Callable[[], None]) -> None:
    """Open the lesson's sightline and make its runs in turn, overlaying all but the last."""
    store, tasks = tab.store, tab.store.tasks
    source = (
        simulate_source(lesson.scene, SEED) if lesson.scene else load_sample_source(lesson.sample)
    )

    async def make_runs() -> None:
        for label, changes in lesson.runs.items():
            settings = Settings().override(**changes, seed=SEED)
            await tasks.update_page(store.param.update, settings=settings, baseline=None)
            if label == STAR_BY_STAR:
                await tasks.update_page(store.param.update, status=RunStatus("Fitting each star…"))
                estimate = await tasks.run_in_thread(star_by_star, source.catalogue, settings)
                await tasks.update_page(store.add_overlay, estimate.profile, label)
            elif (record := await tab.runner.run_to_completion()) is None:
                break
            elif label != MAIN_FIT:
                await tasks.update_page(store.add_overlay, record.fit, label)
        on_complete()

    store.overlays = []
    store.open_source(source, Settings())
    store.distance_limit = lesson.max_distance_kpc
    tasks.start_task("lesson", make_runs)
