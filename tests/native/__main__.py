"""A long run of both fuzzers. The same seed gives the same inputs."""

import argparse
import secrets

from dripgate.build import is_compiled
from tests.native.differential import compare
from tests.native.inputs import assert_fair_share
from tests.native.sanitized import run_sanitized

LEAST_INPUTS = 1000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.native", description=__doc__)
    parser.add_argument("--inputs", type=int, default=1_000_000, help="for each fuzzer")
    parser.add_argument("--seed", type=int, default=secrets.randbits(32))
    options = parser.parse_args()
    if options.inputs < LEAST_INPUTS:
        parser.error(f"--inputs must be at least {LEAST_INPUTS}")
    if not is_compiled():
        parser.error("this build is uncompiled, so it has no native reader")

    print(f"seed {options.seed}", flush=True)
    for name, fuzz in [("differential", compare), ("sanitized", run_sanitized)]:
        accepted = fuzz(options.seed, options.inputs)
        assert_fair_share(accepted, options.inputs)
        print(
            f"{name}: no finding in {options.inputs:,} inputs, of which "
            f"{accepted['requests']:,} were plain requests and {accepted['responses']:,} plain "
            f"responses ({accepted.total() / options.inputs:.0%})",
            flush=True,
        )


if __name__ == "__main__":
    main()
