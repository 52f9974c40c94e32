"""Takes the samples, in a thread of its own: a driver that hangs then holds up no signal and no exit."""

import os
import threading
import time
from typing import Any

from willfit.watching.forecast import Forecast
from willfit.watching.gpus import Gpus
from willfit.watching.hook_pipe import HookPipe
from willfit.watching.job import Job
from willfit.watching.machine import Machine
from willfit.watching.processes import ProcessTree
from willfit.watching.recorder import Recorder, say

# Shares of one core. Together they keep the watcher under 2% of it.
SAMPLES_SHARE = 0.007
WALKS_SHARE = 0.004
WALKS_ALLOWANCE = 0.1  # seconds that may be spent at once, so that a short job is read exactly too
SHORTEST_INTERVAL = 0.05
USUAL_INTERVAL = 1.0
LONGEST_INTERVAL = 10.0
FORECAST_SECONDS = (3.0, 120.0)  # the second is for a model that the job had first to download
FORECAST_PATIENCE = 10.0


class Sampler(threading.Thread):
    def __init__(
        self,
        job: Job,
        command: list[str],
        recorder: Recorder,
        machine: Machine,
        hook: HookPipe | None,
        interval: float | None,
    ) -> None:
        super().__init__(daemon=True)
        self.job, self.command, self.recorder, self.machine, self.hook = job, command, recorder, machine, hook
        self.interval = interval
        self.is_ready, self.has_begun, self.has_ended = threading.Event(), threading.Event(), threading.Event()
        self.tree = ProcessTree()
        self.gpus = Gpus(recorder.note)
        self.started = self.last_walk = self.last_sample = time.monotonic()
        self.walk_credit = WALKS_ALLOWANCE
        self.usual_cost = 0.0
        self.forecast: Forecast | None = None
        self.forecast_times = list(FORECAST_SECONDS)
        self.forecast_versions: dict[str, str] | None = None  # those of the last one begun
        self.has_prediction = False

    def run(self) -> None:
        try:
            self.recorder.add({"type": "cards", "cards": self.gpus.describe()})
            self.recorder.add({"type": "sample", **self.machine.sample()})
            self.is_ready.set()
            self.has_begun.wait()
            self.started = time.monotonic()
            pause = min(SHORTEST_INTERVAL, self.interval or SHORTEST_INTERVAL)
            while not self.has_ended.wait(pause):
                pause = self.pause_after(self.sample())
                self.follow_forecast()
            self.sample()
            self.finish_forecast()
        except Exception as error:
            say(f"a fault in willfit itself ended the sampling, and the job goes on. Please report it: {error!r}")
        finally:
            self.is_ready.set()

    def pause_after(self, cost: float) -> float:
        """Short at first, when a job may be short, and longer where a sample is costly."""
        usual = min(max((time.monotonic() - self.started) / 50, SHORTEST_INTERVAL), USUAL_INTERVAL)
        self.usual_cost += (cost - self.usual_cost) / 5  # new processes make a sample or two costly
        return self.interval or min(max(usual, self.usual_cost / SAMPLES_SHARE), LONGEST_INTERVAL)

    def sample(self) -> float:
        """Gives back the processor's seconds that it took, without those of the page tables."""
        began = time.thread_time()
        helpers = {self.job.witness.pid, self.forecast.process.pid if self.forecast else 0}
        for record in self.tree.update(helpers) + (self.hook.records() if self.hook else []):
            self.recorder.add(record)
        before_walk = time.thread_time()
        shares = self.walk_page_tables()
        walk = time.thread_time() - before_walk
        self.walk_credit -= walk
        gpus = {"gpus": self.gpus.sample()} if self.gpus.handles else {}
        self.recorder.add({"type": "sample", **self.tree.changes(), **shares, **self.machine.sample(), **gpus})
        return time.thread_time() - began - walk

    def walk_page_tables(self) -> dict[str, Any]:
        now = time.monotonic()
        self.walk_credit = min(self.walk_credit + (now - self.last_sample) * WALKS_SHARE, WALKS_ALLOWANCE)
        self.last_sample = now
        is_due = self.tree.has_new_members or now - self.last_walk >= USUAL_INTERVAL
        if len(self.tree.members) < 2 or not is_due or self.walk_credit <= 0:  # one process shares with none
            return {}
        self.last_walk = now
        rows = self.tree.shares()
        return {"shares": rows} if rows else {}

    def versions(self) -> dict[str, str]:
        return self.hook.versions if self.hook else {}

    def wants_forecast(self) -> bool:
        """The first one is for the settings, which need no card."""
        if self.forecast_versions is None:
            return bool(self.gpus.handles or self.recorder.path)
        return bool(self.gpus.handles) and (not self.has_prediction or self.forecast_versions != self.versions())

    def begin_forecast(self) -> None:
        self.forecast_versions = self.versions()
        try:
            self.forecast = Forecast(self.command, self.versions(), bool(self.gpus.handles))
        except OSError as error:
            self.recorder.add({"type": "job", "reason": f"{os.strerror(error.errno or 0)}."})

    def collect_forecast(self, patience: float) -> None:
        if self.forecast and (record := self.forecast.record(patience)):
            self.forecast = None
            self.has_prediction = "check" in record
            self.recorder.add(record)

    def follow_forecast(self) -> None:
        self.collect_forecast(0)
        if not self.forecast and self.forecast_times and time.monotonic() - self.started >= self.forecast_times[0]:
            del self.forecast_times[0]
            if self.wants_forecast():
                self.begin_forecast()

    def finish_forecast(self) -> None:
        self.collect_forecast(FORECAST_PATIENCE)
        if not self.forecast and self.wants_forecast():
            self.begin_forecast()
            self.collect_forecast(FORECAST_PATIENCE)
        if self.forecast:
            self.forecast.process.kill()
