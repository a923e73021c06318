"""The long run, from the folder tests: python -m hunt FAMILY FIRST COUNT

The families are small, large, hidden, doubt, plateau and ending.
Prints each failure and a line of totals. A COUNT of 1 repeats the failure of one model.
"""

import signal
import sys

from hunt import FAMILIES, fault_in
from hunt.checks import Failure, totals

STALL = 120  # seconds of processor time for one model, with any compiling


def on_alarm(*_):
    raise Failure("stall", f"no answer in {STALL} s")


if len(sys.argv) != 4 or sys.argv[1] not in FAMILIES:
    sys.exit(__doc__)
first, count, failures = int(sys.argv[2]), int(sys.argv[3]), 0
signal.signal(signal.SIGPROF, on_alarm)
for number in range(first, first + count):
    signal.setitimer(signal.ITIMER_PROF, STALL)
    if fault := fault_in(sys.argv[1], number):
        failures += 1
        print(fault, flush=True)
print(*(f"{name}={total}" for name, total in sorted(totals.items())), f"failures={failures}")
sys.exit(failures > 0)
