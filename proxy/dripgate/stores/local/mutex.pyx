"""A zone's lock as a robust mutex in a shared file. It exists only in a compiled build on Linux.

Unlike `flock`, it needs no system call unless two processes want it at once. When its holder is
killed, the kernel hands it to the next.
"""

import os
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, flock
from time import sleep

cimport cython
from libc.errno cimport EBUSY, EIO, ETIMEDOUT, errno
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec
from posix.unistd cimport close

from dripgate.clock import Stopwatch
from dripgate.stores.local.lock cimport Lock
from dripgate.stores.local.lock import waits

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_mutexattr_t:
        pass
    enum: PTHREAD_PROCESS_SHARED, PTHREAD_MUTEX_ROBUST, EOWNERDEAD
    int pthread_mutexattr_init(pthread_mutexattr_t *)
    int pthread_mutexattr_setpshared(pthread_mutexattr_t *, int)
    int pthread_mutexattr_setrobust(pthread_mutexattr_t *, int)
    int pthread_mutex_init(pthread_mutex_t *, pthread_mutexattr_t *)
    int pthread_mutex_trylock(pthread_mutex_t *)
    int pthread_mutex_timedlock(pthread_mutex_t *, timespec *)
    int pthread_mutex_consistent(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)

cdef enum:
    NS_PER_S = 1_000_000_000
    RETRY_NS = 10_000_000

# Follows the mutex in its file, unless whoever was setting it up was killed.
READY = b"ready"
# Several who find a file unready get in each other's way, but only for a moment.
OPEN_ATTEMPTS = 100
OPEN_RETRY_S = 0.002


def is_supported():
    """Some emulators have no robust mutexes."""
    cdef pthread_mutex_t mutex
    return initialise(&mutex) == 0


@cython.final
cdef class Mutex(Lock):
    cdef pthread_mutex_t *_mutex
    cdef int _descriptor

    def __cinit__(self, path):
        self._descriptor = -1
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        self._map()
        # Every user holds a shared `flock`. The first one starts afresh, because after a power cut
        # or in a copy the file may hold a mutex that is locked for good.
        for _ in range(OPEN_ATTEMPTS):
            with suppress(BlockingIOError):
                flock(self._descriptor, LOCK_EX | LOCK_NB)
                self._start_afresh()
            flock(self._descriptor, LOCK_SH)
            if os.pread(self._descriptor, len(READY), sizeof(pthread_mutex_t)) == READY:
                return
            flock(self._descriptor, LOCK_UN)
            sleep(OPEN_RETRY_S)
        raise OSError(EIO, f"{path} was damaged while in use")

    def __dealloc__(self):
        if self._mutex is not NULL:
            munmap(self._mutex, sizeof(pthread_mutex_t))
        if self._descriptor >= 0:
            close(self._descriptor)

    cdef _start_afresh(self):
        os.pwrite(self._descriptor, bytes(sizeof(pthread_mutex_t) + len(READY)), 0)
        check(initialise(self._mutex))
        os.pwrite(self._descriptor, READY, sizeof(pthread_mutex_t))

    cdef _map(self):
        cdef void *mapped = mmap(
            NULL, sizeof(pthread_mutex_t), PROT_READ | PROT_WRITE, MAP_SHARED, self._descriptor, 0
        )
        check(errno if mapped == MAP_FAILED else 0)
        self._mutex = <pthread_mutex_t *>mapped

    cpdef long long acquire(self) except -1:
        cdef long long waited_ms = 0
        cdef int error = pthread_mutex_trylock(self._mutex)
        if error == EBUSY:
            stopwatch = Stopwatch()
            with waits:
                with nogil:
                    error = wait_for(self._mutex)
            waited_ms = stopwatch.elapsed_ms()
        self._take_over(error)
        return waited_ms

    def try_acquire(self):
        cdef int error = pthread_mutex_trylock(self._mutex)
        if error != EBUSY:
            self._take_over(error)
        return error != EBUSY

    cdef inline _take_over(self, int error):
        # The table's journal finishes whatever a dead holder left half done.
        check(pthread_mutex_consistent(self._mutex) if error == EOWNERDEAD else error)

    cpdef release(self):
        check(pthread_mutex_unlock(self._mutex))


cdef int initialise(pthread_mutex_t *mutex) noexcept:
    cdef pthread_mutexattr_t attributes
    return (
        pthread_mutexattr_init(&attributes)
        or pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED)
        or pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST)
        or pthread_mutex_init(mutex, &attributes)
    )


cdef int wait_for(pthread_mutex_t *mutex) noexcept nogil:
    """Tries again now and then: a waiter that is killed as it is woken wakes nobody else."""
    cdef timespec deadline
    cdef int error = ETIMEDOUT
    while error == ETIMEDOUT:
        clock_gettime(CLOCK_REALTIME, &deadline)
        deadline.tv_nsec += RETRY_NS
        if deadline.tv_nsec >= NS_PER_S:
            deadline.tv_sec += 1
            deadline.tv_nsec -= NS_PER_S
        error = pthread_mutex_timedlock(mutex, &deadline)
    return error


cdef inline int check(int error) except -1:
    if error:
        raise OSError(error, os.strerror(error))
    return 0
