"""What an upstream's `max_in_flight`, `queue` and `buffer` do for a backend that has too much.

What is measured:

    goodput       answers in time against offered load, beside HAProxy and no limit
    adapting      how soon an adaptive limit finds the capacity of different backends
    slow_clients  gunicorn under slow uploaders and slow readers

With what:

    arrivals      clients that send at random times, and give up
    slots         a backend with a number of slots, which queues beyond them
    gates         what stands between the two
    trials        clients, gates and backends, run side by side
    wsgi          the application that gunicorn serves

The cost of `max_in_flight` is among the scenarios of CPU time.
"""
