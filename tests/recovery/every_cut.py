"""Cut each completed Chat recording at every event, answer it whole, and check all four clients' streams.

usage: python -m tests.recovery.every_cut FILE...
"""

import sys
from pathlib import Path

from tests.recovery.test_any_cut import check_cut, cuts_of
from tests.support.streams import DIALECTS, Run


def main(files):
    recordings = runs = wrong = early = 0
    for file in files:
        stream = Path(file).read_bytes()
        if Run(stream).outcome.status != "completed":
            continue
        recordings += 1
        for client in DIALECTS:
            for cut in cuts_of(stream):
                runs += 1
                try:
                    if not check_cut(stream, cut, client):
                        early += 1
                        print(
                            f"{file}, {client}: the finish reason comes before byte {cut}, and more after it"
                        )
                except AssertionError as error:
                    wrong += 1
                    print(f"{file}, {client}: {error}"[:300])
    print(f"{recordings} recordings, {runs} cut streams, {wrong} wrong, {early} after an early finish reason")
    return bool(wrong or not runs)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
