"""A worker's copy of the address bans and the overrides."""

from dripgate.engine.address_bans import AddressBans
from dripgate.stores.records.replica import Replica


class WorkerRecords:
    """A worker's limiters share it, so that a reload reads and indexes nothing again."""

    def __init__(self) -> None:
        self.replica = Replica()
        self.bans = AddressBans(self.replica.table)
        # By zone, the bans that there was no room for since a caller last cleared this.
        self.lost_bans: dict[str, int] = {}
