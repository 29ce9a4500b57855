"""``python -m tests.support.differential FIRST COUNT`` tries those seeds, and prints the counts."""

import sys
from collections import Counter

from tests.support.differential.compare import compare

first, count = map(int, sys.argv[1:])
totals, faults = Counter(), 0
for seed in range(first, first + count):
    try:
        totals += compare(seed)
    except Exception as error:
        faults += 1
        print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:400]}", flush=True)
print(dict(totals), f"and {faults} faults")
sys.exit(bool(faults))
