from dripgate.clock cimport Clock
from dripgate.frontends.checks.repeats cimport Repeats
from dripgate.frontends.turns cimport TurnQueue
from dripgate.http.pages cimport DateLine
from dripgate.http.write_batch cimport WriteBatch
from dripgate.telemetry.counters cimport Counters
from dripgate.telemetry.refusal_batch cimport RefusalBatch

cdef class WorkerState:
    cdef readonly Clock clock
    cdef public Counters counters
    cdef readonly RefusalBatch refusals
    cdef readonly TurnQueue turns
    cdef readonly WriteBatch writes
    cdef readonly DateLine date_line
    cdef readonly set connections
    cdef readonly dict balancers
    cdef public dict queues
    cdef readonly object response_blocks
    cdef readonly object errors, delay_queue, key_wait, body_blocks, dry_run_body_blocks
    cdef public Repeats repeats
