"""Runs native.h under AddressSanitizer and UndefinedBehaviorSanitizer."""

import struct
import subprocess
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from dripgate import http
from tests.native.inputs import heads
from tests.support.programs import need

HARNESS = Path(__file__).with_name("harness.c")
FLAGS = ["-g", "-O1", "-Wall", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def run_sanitized(seed, count):
    """Counts the heads that the readers took. At a finding, the report is on standard error."""
    with TemporaryDirectory() as folder:
        program, inputs = Path(folder, "harness"), Path(folder, "inputs")
        include = Path(http.__file__).parent
        subprocess.run([need("cc"), *FLAGS, "-I", include, HARNESS, "-o", program], check=True)
        with inputs.open("wb") as file:
            file.writelines(struct.pack("=I", len(data)) + data for data in heads(seed, count))
        with inputs.open("rb") as file:
            output = subprocess.check_output([program], stdin=file)
    seen, requests, responses = map(int, output.split())
    assert seen == count
    return Counter(requests=requests, responses=responses)
