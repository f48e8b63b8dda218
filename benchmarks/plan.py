"""What the command line asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.peers import Peer
from benchmarks.peers.past import PastDripgate
from benchmarks.processes import Cores


@dataclass(frozen=True)
class Plan:
    peers: Sequence[Peer]
    cores: Cores
    rounds: int
    seconds: int
    body_mib: int
    settle_s: int  # an overload settles for this long, and is then measured for as long
    against: PastDripgate | None  # it is also among the peers

    def among(self, *peers: Peer) -> list[Peer]:
        return [peer for peer in peers if peer in self.peers]
