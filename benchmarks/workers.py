"""One process for each contender, so that none pays for another's heap or sees the user's keys."""

import functools
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import contenders
from benchmarks.inputs import chat_stream
from streamfsm.testing.timing import least_time
from tests.support.processes import PYTHON_PATH

ROOT = Path(__file__).parents[1]
# The least length of a sample. Single runs would find quiet moments for a fast contender but not a slow one.
SAMPLE_SECONDS = 0.02
SAMPLES_A_TURN = 2
# A first pass may warm a cache, and so counts only where a second would take too long.
LONG_PASS_SECONDS = 1


class Contender(NamedTuple):
    name: str
    package: str
    module: str
    driver: type
    pure: bool = False


COMPILED = Contender("streamfsm", "streamfsm", "streamfsm", contenders.Streamfsm)
PURE = COMPILED._replace(name="streamfsm, pure Python", pure=True)
ROSETTA = Contender("llm-rosetta", "llm-rosetta", "llm_rosetta", contenders.Rosetta)
AGENTS = Contender("openai-agents", "openai-agents", "agents", contenders.Agents)
LITELLM = Contender("LiteLLM", "litellm", "litellm", contenders.LiteLLM)


def quiet_environment(home):
    """All that a peer may see: no keys, no proxies, no .env file, no telemetry, no price list to download."""
    return {
        "HOME": str(home),
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OTEL_SDK_DISABLED": "true",
        "DO_NOT_TRACK": "1",
    }


def enter(environment):
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    # Starting the process has loaded the parent's streamfsm, which may not be the one to measure.
    for name in [name for name in sys.modules if name.partition(".")[0] == "streamfsm"]:
        del sys.modules[name]


def enter_one_core(environment):
    """A shared machine's cores are not equally busy, so all contenders take turns on the same one."""
    enter(environment)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def isolated_process(environment, prepare=enter):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare, (environment,))


@functools.cache
def instance(driver):
    return driver()


def run_all(driver, method, inputs, options):
    call = getattr(instance(driver), method)
    return [call(*each, **options) for each in inputs]


def best_time(driver, method, inputs, options):
    """The least CPU time that one pass over `inputs` took in a few samples."""
    work = partial(run_all, driver, method, inputs, options)
    return least_time(work, SAMPLE_SECONDS, SAMPLES_A_TURN, LONG_PASS_SECONDS)


def first_time(driver, method, inputs, options):
    """The CPU time of one pass, in a process that has only loaded its modules and so has no spare memory."""
    instance(driver).translate(chat_stream([{"content": "a"}]))
    start = time.process_time()
    run_all(driver, method, inputs, options)
    return time.process_time() - start


class Worker:
    def __init__(self, contender, home):
        self.contender = contender
        # The checkout's own modules are never compiled, so they are the pure contender.
        pure = {"STREAMFSM_PURE": "1", "PYTHONPATH": str(ROOT)}
        self.environment = quiet_environment(home) | (pure if contender.pure else PYTHON_PATH)
        self.process = isolated_process(self.environment, enter_one_core)

    def run(self, method, inputs, options=None):
        """Call a driver's method on each tuple of arguments in `inputs`."""
        return self.process.submit(run_all, self.contender.driver, method, inputs, options or {}).result()

    def time(self, method, inputs, options):
        return self.process.submit(best_time, self.contender.driver, method, inputs, options).result()

    def time_first_pass(self, method, inputs, options):
        with isolated_process(self.environment, enter_one_core) as process:
            return process.submit(first_time, self.contender.driver, method, inputs, options).result()

    def time_import(self):
        code = f"from time import process_time as t; s = t(); import {self.contender.module}; print(t() - s)"
        command = [sys.executable, "-c", code]
        output = self.process.submit(subprocess.check_output, command, cwd=ROOT).result()
        return float(output.split()[-1])

    def close(self):
        self.process.shutdown()
