"""Running a job on Ray Data. Every node must have milliface, and see the inputs and outputs at the same paths."""

import logging
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from milliface.batch.items import Item, Skip
from milliface.batch.jobs import Job, Outcome
from milliface.batch.journal import Journal, from_json, to_json
from milliface.batch.local import alone, attempt
from milliface.errors import MillifaceError, UsageError, needs_extra
from milliface.media.sources import is_stream
from milliface.progress import progress

PHOTOS_A_BLOCK = 32


def run_on_ray(
    job: Job, items: Sequence[Item], skip: Skip, address: str, journal: Journal | None
) -> Generator[Outcome, None, None]:
    """Gives what `run_locally` gives, in the same order. Ray is not started if the journal has everything."""
    if stream := next((item for item in items if is_stream(item.source)), None):
        raise UsageError(f"{stream.name}: cameras and streams do not run on Ray; leave out --ray")
    keys = [journal.key(item) if journal else "" for item in items]
    wanted = [not journal or journal.done(key) is None for key in keys]
    if not all(wanted):
        print(f"{wanted.count(False):,} of {len(items):,} inputs were done by an earlier run", file=sys.stderr)
    remaining = [item for item, is_wanted in zip(items, wanted, strict=True) if is_wanted]
    rows = _compute(alone(job), remaining, address, job.detector.threads)
    try:
        turns = zip(keys, wanted, strict=True)
        for key, is_wanted in progress(turns, "files", len(items)) if job.show_progress else turns:
            if journal and not is_wanted:
                yield from journal.done(key) or ()
                continue
            outcomes, problem = next(rows)
            if journal and not problem:
                journal.record(key, outcomes)
            yield from from_json(outcomes)
            if problem:
                skip(os.fsdecode(problem))
    finally:
        rows.close()


def _compute(job: Job, items: list[Item], address: str, threads: int) -> Generator[tuple[str, bytes], None, None]:
    """For each item in turn, its outcomes as JSON, and the reason if it failed."""
    here, blocks = Path.cwd(), list[list[Item]]([[]])
    for item in items:
        if len(blocks[-1]) == PHOTOS_A_BLOCK or (blocks[-1] and (item.is_long or blocks[-1][-1].is_long)):
            blocks.append([])
        blocks[-1].append(item)
    with _connected(address, threads) as ray:
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order, context.enable_progress_bars = True, False
        workers = max(min(int(ray.cluster_resources().get("CPU", 1)), len(blocks)), 1)
        numbers = ray.data.from_items([{"block": n} for n in range(len(blocks))], override_num_blocks=len(blocks))
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers)
        results = numbers.flat_map(_Worker, fn_constructor_args=(job, blocks, here), compute=pool, num_cpus=1)
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from zip(batch["outcomes"].to_pylist(), batch["problem"].to_pylist(), strict=True)


class _Worker:
    def __init__(self, job: Job, blocks: list[list[Item]], folder: Path) -> None:
        self.job, self.blocks, self.folder = job, blocks, folder

    def __call__(self, row: dict[str, Any]) -> list[dict[str, Any]]:
        return [self._do(item) for item in self.blocks[row["block"]]]

    def _do(self, item: Item) -> dict[str, Any]:
        source = str(self.folder / item.source)
        outcomes = list(attempt(self.job, replace(item, source=source)))
        problem = "".join(each for each in outcomes if isinstance(each, str)).replace(source, item.name)
        return {
            "outcomes": to_json([each for each in outcomes if not isinstance(each, str)]),
            "problem": os.fsencode(problem),
        }


@contextmanager
def _connected(address: str, threads: int) -> Iterator[Any]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # It warns about how Ray Data itself starts actors.
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too, this keeps Ray to the loopback address.
    with needs_extra("ray", "--ray"):
        import ray
        import ray.data
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    options: dict[str, Any] = {"num_cpus": threads, "include_dashboard": False} if address == "local" else {}
    try:
        # Even with the dashboard and statistics off, this server asks cloud metadata addresses where it is running.
        with patch("ray._private.node.Node.start_api_server"), redirect_stdout(sys.stderr):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        yield ray
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise MillifaceError(f"Ray at {address}: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()
