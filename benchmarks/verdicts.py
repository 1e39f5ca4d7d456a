"""How often the default verdict is wrong, on planted faults and on right graphs that round otherwise.

Exits with 1 if there is a false match or a false mismatch. verdict_truth.py says what makes a graph a fault.
"""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections import Counter
from collections.abc import Sequence

import torch
from verdict_cases import IMMATERIAL, SUBJECTS, Case, Outcome, Uncounted, outcomes_of
from verdict_truth import FP16, FP32

_METHOD = (
    "An output's error is its largest difference from the PyTorch model in float64, on valid inputs that the product "
    "never sees, as a share of the root mean square of that channel. "
    f"A graph is a fault from {FP32.material:.1%}, or if it fails or gives another shape or a NaN, "
    f"and is right up to {FP32.rounding:.2%}. "
    f"For outputs that fp16 reaches, the limits are {FP16.material:.0%} and {FP16.rounding:.0%}. "
    "numpy.allclose gets one random valid input of the example's shape, "
    f"with rtol={FP32.rtol:g} and atol={FP32.atol:g}, or rtol={FP16.rtol:g} and atol={FP16.atol:g} for fp16."
)


def _row(label: str, cases: Sequence[Case]) -> str:
    verdicts, passes = Counter(case.verdict for case in cases), sum(case.allclose for case in cases)
    ours = verdicts["match"], verdicts["mismatch"], verdicts["inconclusive"]
    return "| " + " | ".join(map(str, (label, len(cases), *ours, passes, len(cases) - passes))) + " |"


def _print_table(title: str, cases: Sequence[Case]) -> None:
    print(f"\n| {title} | Graphs | Match | Mismatch | Inconclusive | allclose passes | allclose fails |")
    print("|---|---|---|---|---|---|---|")
    for kind in sorted({case.kind for case in cases}):
        print(_row(kind, [case for case in cases if case.kind == kind]))
    print(_row("**All**", cases))


def _print_cases(title: str, cases: Sequence[Case]) -> None:
    print(f"\n## {title}: {len(cases)}\n")
    for case in cases:
        truth = f"{'a fault' if case.is_fault else 'right'}, error {case.error:.2g}"
        print(f"- `{case.name}` ({case.description}; {truth}): {' '.join(case.reason.split())}")


def _print_uncounted(uncounted: Sequence[Uncounted]) -> None:
    print(f"\n## Not counted: {len(uncounted)}\n")
    for why, count in Counter(item.why for item in uncounted).most_common():
        names = ", ".join(f"`{item.name}`" for item in uncounted if item.why == why)
        print(f"- {count} {why}" if why == IMMATERIAL else f"- {count} {why}: {names}")


def _print_report(cases: Sequence[Case], uncounted: Sequence[Uncounted]) -> None:
    _print_table("Faults", [case for case in cases if case.is_fault])
    _print_table("Right graphs", [case for case in cases if not case.is_fault])
    _print_uncounted(uncounted)
    _print_cases("False matches", [case for case in cases if case.is_false_match])
    _print_cases("False mismatches", [case for case in cases if case.is_false_mismatch])
    _print_cases("Inconclusive", [case for case in cases if case.verdict == "inconclusive"])


def main() -> int:
    """Print the report, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), metavar="NAME", help="any of %(choices)s"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="draws the weights, inputs and faults")
    options = parser.parse_args()
    torch.set_num_threads(1)
    gc.set_threshold(50_000)  # or a quarter of an export's time goes into collecting garbage

    outcomes: list[Outcome] = []
    for number, name in enumerate(options.models, 1):
        start = time.perf_counter()
        outcomes += outcomes_of(SUBJECTS[name], options.seed)
        print(f"[{number}/{len(options.models)}] {name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)

    cases = [outcome for outcome in outcomes if isinstance(outcome, Case)]
    print(f"# Verdicts on {len(options.models)} models, seed {options.seed}\n\n{_METHOD}")
    _print_report(cases, [outcome for outcome in outcomes if isinstance(outcome, Uncounted)])
    return int(any(case.is_false_match or case.is_false_mismatch for case in cases))


if __name__ == "__main__":
    sys.exit(main())
