"""Times taken side by side, and the figures that they give.

A shared machine's speed changes from one second to the next. So only times that were taken back to back are
divided, and a figure is the median of those ratios over the rounds.
"""

from collections import defaultdict
from statistics import median

from benchmarks.workers import ROSETTA
from streamfsm.testing.timing import usual_ratio


class Timings:
    def __init__(self, pairs):
        """`pairs` is each (work, worker) to time."""
        self._turns = defaultdict(list)
        for work, worker in pairs:
            self._turns[work.key].append((work, worker))
        self._works = {work.key: work for work, _ in pairs}
        self._rounds = defaultdict(list)  # by work: each round's seconds, by contender
        self._multiples = defaultdict(lambda: defaultdict(list))  # by work and contender

    def __contains__(self, key):
        return key in self._rounds

    def take_round(self, keys=None, contenders=None):
        for key, turns in self._turns.items():
            if keys is None or key in keys:
                chosen = [turn for turn in turns if contenders is None or turn[1].contender in contenders]
                self._rounds[key].append({turn[1].contender.name: self._time(*turn) for turn in chosen})

    def seconds(self, key):
        """By contender: its usual ratio to the reference, times the reference's usual time."""
        rounds = self._rounds[key]
        reference = ROSETTA.name if ROSETTA.name in rounds[0] else next(iter(rounds[0]))
        usual = median(each[reference] for each in rounds)
        return {
            name: usual * usual_ratio((each[name], each[reference]) for each in rounds if name in each)
            for name in rounds[0]
        }

    def multiples(self, key):
        """By contender: its time as a multiple of its time at the work's `base`."""
        return {name: median(ratios) for name, ratios in self._multiples[key].items()}

    def _time(self, work, worker):
        seconds = work.time(worker)
        if (base := self._works.get(work.base)) and worker.contender in base.contenders:
            self._multiples[work.key][worker.contender.name].append(seconds / base.time(worker))
        return seconds
