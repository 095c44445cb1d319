"""Runs tasks on all cores or on a cluster."""

from reelpack.workers.local import LocalWorkers, become_worker, cores
from reelpack.workers.ordered import run_in_order, tasks_in_flight

__all__ = ["LocalWorkers", "become_worker", "cores", "run_in_order", "tasks_in_flight"]
