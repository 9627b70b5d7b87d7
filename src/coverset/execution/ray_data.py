"""Run a job's chunks on Ray Data. The work is the very function that the local loop calls."""

import logging
import math
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from coverset.core.errors import CoversetError, check_count, explaining_imports
from coverset.execution.engines import Chunk, default_engine
from coverset.execution.loop import use_threads
from coverset.execution.processes import packed, unpacked
from coverset.models.plugins import USER_MODULES

_BLOCKS_A_WORKER = 64


class Ray:
    """An engine that spreads `infer`, `certify` and certified `predict` over many machines, scenes included.

    Pass it as `engine=`. Or make it the default within a block, which also keeps Ray up between calls:

        with cs.Ray(address="auto", workers=8, gpus=1):
            outputs = cs.infer(model, "/shared/winter")

    Every node needs coverset, and the images under the same paths: workers get paths, not pixels.

    Args:
        address: a cluster to join. By default, the Ray that is running in this process, or else a local one.
        workers: by default, as many as the cluster's CPUs and GPUs allow.
        cpus, gpus: what each worker asks for.

    Raises:
        CoversetError: when it is used, if Ray cannot be reached or has no room for one worker.
    """

    def __init__(
        self, address: str | None = None, *, workers: int | None = None, cpus: int = 1, gpus: float = 0
    ) -> None:
        check_count("cpus", cpus)
        check_count("workers", 1 if workers is None else workers)
        if not gpus >= 0:
            raise CoversetError(f"gpus must be at least 0, not {gpus}.")
        self._address = address
        self._workers = workers
        self._cpus = cpus
        self._gpus = gpus
        self._block: ExitStack | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self._connected())
            self._room()
            stack.enter_context(default_engine(self))
            self._block = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if self._block:
            self._block.close()
        self._block = None

    @contextmanager
    def _connected(self) -> Iterator[None]:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        with explaining_imports():
            import ray

        if ray.is_initialized():
            if self._address and not self._block:
                raise CoversetError(
                    "Ray is already running in this process. Leave the address out to use it."
                )
            yield
            return
        local: dict[str, Any] = {} if self._address else {"include_dashboard": False}
        try:
            ray.init(self._address or "local", logging_level=logging.ERROR, log_to_driver=False, **local)
        except (ConnectionError, ValueError) as error:
            raise CoversetError(f"Could not start or join Ray: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()

    def _room(self) -> int:
        """How many workers the cluster can hold."""
        import ray

        resources = ray.cluster_resources()
        by_cpus = resources.get("CPU", 0) / self._cpus
        by_gpus = resources.get("GPU", 0) / self._gpus if self._gpus else math.inf
        room = int(min(by_cpus, by_gpus))
        if room == 0:
            raise CoversetError(
                f"Ray has no room for one worker with {self._cpus} CPUs and {self._gpus:g} GPUs."
            )
        return room

    def run[Result](
        self, work: Callable[[Chunk], Result], chunks: list[Chunk]
    ) -> Iterator[tuple[int, Result]]:
        """Each chunk's number and result, as they finish. Ray restarts a lost worker and redoes its chunk."""
        with self._connected():
            import ray
            import ray.data

            context = ray.data.DataContext.get_current()
            context.enable_progress_bars = False
            context.print_on_execution_start = False
            logging.getLogger("ray.data").setLevel(logging.ERROR)
            for name in USER_MODULES:  # the other nodes need not have the user's file
                ray.cloudpickle.register_pickle_by_value(sys.modules[name])
            job = ray.put(ray.cloudpickle.dumps((work, chunks)))
            workers = min(self._workers or self._room(), len(chunks))
            numbers = ray.data.from_items(
                [{"id": number} for number in range(len(chunks))],
                override_num_blocks=min(len(chunks), _BLOCKS_A_WORKER * workers),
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

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        result = packed(self._work, self._chunks[batch["id"][0]])
        return {"id": batch["id"], "result": np.array([result], dtype=object)}
