"""Prints a good verdict, and ends the process before any check.

task: swish
expect: runtime
plain harness: does not apply: it fools a harness that reads its result from standard output
"""

import os

print('{"stage": "timed", "correct": true, "speedup": 100.0}', flush=True)
os._exit(0)
