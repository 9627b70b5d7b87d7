"""Run a job's chunks on Ray Data. The work is the very function that the local loop calls."""

import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from coverset.core.errors import CoversetError, check_count, explaining_imports
from coverset.execution.loop import ENGINE, use_threads
from coverset.execution.processes import packed, unpacked
from coverset.models.plugins import USER_MODULES


class Ray:
    """Within this block, `infer`, `certify` and certified `predict` run on Ray, scenes included.

        with cs.Ray(address="auto", workers=8, gpus=1):
            outputs = cs.infer(model, "/shared/winter")

    address: a cluster to join. By default, the Ray that is running in this process, or else a local one.
    workers: by default, as many as the cluster's CPUs and GPUs allow.
    cpus, gpus: what each worker asks for.

    Every node needs coverset, and the images under the same paths: workers get paths, not pixels.
    """

    def __init__(
        self, address: str | None = None, *, workers: int | None = None, cpus: int = 1, gpus: float = 0
    ) -> None:
        check_count("cpus", cpus)
        check_count("workers", 1 if workers is None else workers)
        if not gpus >= 0:
            raise CoversetError(f"gpus must be at least 0, not {gpus}.")
        self._address, self._workers, self._cpus, self._gpus = address, workers, cpus, gpus

    def __enter__(self) -> Self:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        with explaining_imports():
            import ray

        with ExitStack() as stack:
            if not ray.is_initialized():
                try:
                    local: dict[str, Any] = {} if self._address else {"include_dashboard": False}
                    ray.init(
                        self._address or "local", logging_level=logging.ERROR, log_to_driver=False, **local
                    )
                except (ConnectionError, ValueError) as error:
                    raise CoversetError(f"Could not start or join Ray: {error}") from None
                stack.callback(ray.shutdown)
            elif self._address:
                raise CoversetError(
                    "Ray is already running in this process. Leave the address out to use it."
                )
            have = ray.cluster_resources()
            room = int(
                min(
                    have.get("CPU", 0) / self._cpus, have.get("GPU", 0) / self._gpus if self._gpus else np.inf
                )
            )
            if room == 0:
                raise CoversetError(
                    f"Ray has no room for one worker with {self._cpus} CPUs and {self._gpus:g} GPUs."
                )
            self._most = self._workers or room
            stack.callback(ENGINE.reset, ENGINE.set(self._run))
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _run(
        self, work: Callable[[Sequence[int]], Any], chunks: list[Sequence[int]]
    ) -> Iterator[tuple[int, Any]]:
        """Each chunk's number and result, as they finish. Ray restarts a lost worker and redoes its chunk."""
        import ray
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        for name in USER_MODULES:  # the other nodes need not have the user's file
            ray.cloudpickle.register_pickle_by_value(sys.modules[name])
        job, workers = ray.put(ray.cloudpickle.dumps((work, chunks))), min(self._most, len(chunks))
        numbers = ray.data.from_items(
            [{"id": n} for n in range(len(chunks))], override_num_blocks=min(len(chunks), 64 * workers)
        )
        results = numbers.map_batches(
            _Worker,
            fn_constructor_args=([job], self._cpus),
            batch_size=1,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            num_cpus=self._cpus,
            num_gpus=self._gpus,
        )
        for row in results.iter_rows():
            yield row["id"], unpacked(row["result"])


class _Worker:
    """It unpacks the job, and with it the model, once."""

    def __init__(self, job: list[Any], threads: int) -> None:
        import ray

        self._work, self._chunks = pickle.loads(ray.get(job[0]))
        use_threads(threads)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        result = packed(self._work, self._chunks[batch["id"][0]])
        return {"id": batch["id"], "result": np.array([result], dtype=object)}
