"""Running a job on this machine's cores."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby

from milliface.batch.items import Item, Skip
from milliface.batch.jobs import Job, Outcome
from milliface.errors import ImageError
from milliface.parallel import ordered_map
from milliface.progress import progress


def attempt(job: Job, item: Item) -> Generator[Outcome | str, None, None]:
    """A job's outcomes and, if it fails, the reason."""
    try:
        yield from job(item)
    except ImageError as error:
        yield str(error)
    except OSError as error:
        yield f"{item.name}: cannot write {error.filename2 or error.filename or 'its copy'} ({error.strerror or error})"
    except MemoryError:
        yield f"{item.name}: out of memory"


def alone(job: Job) -> Job:
    """The job as one of several workers does it: on one thread, and quietly."""
    return replace(job, detector=job.detector.with_options(threads=1), show_progress=False)


def run_locally(job: Job, items: Sequence[Item], skip: Skip) -> Generator[Outcome, None, None]:
    """In order. Photos are done several at a time, and a video by all the cores together."""
    single, threads = alone(job), job.detector.threads

    def each_item() -> Generator[Generator[Outcome | str, None, None], None, None]:
        for is_long, group in groupby(items, lambda item: item.is_long or len(items) == 1):
            if is_long:
                yield from (attempt(job, item) for item in group)
            else:
                for done in ordered_map(lambda item: list(attempt(single, item)), group, threads):
                    yield (outcome for outcome in done)

    with closing(each_item()) as work:
        for outcomes in progress(work, "files", len(items)) if job.show_progress else work:
            with closing(outcomes):
                for outcome in outcomes:
                    if isinstance(outcome, str):
                        skip(outcome)
                    else:
                        yield outcome
