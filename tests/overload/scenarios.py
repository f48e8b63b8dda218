"""Each scenario runs one seed, and returns its figures by name."""

from math import inf
from statistics import median

from dripgate.overload.samples import ANSWERED, ERROR, TIMED_OUT
from tests.overload.backends import Pool
from tests.overload.clients import Clients
from tests.overload.simulation import SERVER, Simulation

OVERLOAD = 3
CROWD = range(1000, 1050)


def patience_for(work_s):
    return max(1.0, 10 * work_s)


def overloading(slots, work_s, **settings):
    settings = {"keys": CROWD, "patience_s": patience_for(work_s), **settings}
    return Clients(rate=OVERLOAD * slots / work_s, work_s=work_s, **settings)


def starts_overloaded(seed, slots, work_s, distribution, backend=Pool):
    """`reached_s` ends the first stretch at 0.85 of capacity after the search's last below 0.5.

    A stretch is 2 s or 20 requests' work, whichever is longer. `goodput` starts at 15 s or after
    75 requests' work, and lasts for 15 s, 100 requests' work or 2,000 answers.
    """
    capacity, stretch_s, settled = slots / work_s, max(2, 20 * work_s), max(15, 75 * work_s)
    end = settled + max(15, 100 * work_s, 2000 / capacity)
    simulation = Simulation(seed, slots, backend)
    clients = simulation.proxy().serve(overloading(slots, work_s, distribution=distribution))
    if distribution == "bimodal":
        clients.patience_s = patience_for(10 * work_s)
    simulation.run_until(end)
    ends = (stretch_s * (1 + half / 2) for half in range(int(2 * end / stretch_s) - 1))
    parts = {time: clients.goodput(time - stretch_s, time) / capacity for time in ends}
    poor = [time for time, part in parts.items() if part < 0.5 and time <= 2 * settled]
    good = (time for time, part in parts.items() if part >= 0.85 and time > max(poor, default=0))
    return {"reached_s": next(good, inf), "goodput": clients.goodput(settled, end) / capacity}


def spare_capacity(seed, slots, work_s, distribution="lognormal"):
    """60% load on a proxy that has just started."""
    simulation = Simulation(seed, slots)
    clients = simulation.proxy().serve(overloading(slots, work_s, distribution=distribution))
    clients.rate *= 0.6 / OVERLOAD
    simulation.run_until(max(5, 60 * work_s))
    return {"served": clients.served()}


def near_capacity(seed, load):
    """The limit binds only now and then, so its experiments are often interrupted."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    clients = proxy.serve(Clients(rate=load * 80, work_s=0.1, keys=CROWD))
    simulation.run_until(120)
    return {"goodput": clients.goodput(15, 120) / 80, "served": clients.served(15)}


def fair_share(seed, limit, greedy_keys, part_of_share, newcomer=False, seconds=60):
    """One polite key beside greedy ones. The newcomer alone asks for three times the capacity."""
    slots, work_s = 8, 0.05
    simulation = Simulation(seed, slots)
    proxy = simulation.proxy(limit)
    greedy = proxy.serve(overloading(slots, work_s, keys=range(100, 100 + greedy_keys)))
    share = slots / work_s / (greedy_keys + 1 + newcomer)
    polite = proxy.serve(Clients(rate=part_of_share * share, work_s=work_s))
    crowds = [greedy, polite]
    if newcomer:
        crowds.append(proxy.serve(overloading(slots, work_s, keys=range(2, 3), starts=seconds / 2)))
    simulation.run_until(seconds)
    goodput = sum(each.goodput(15, seconds) for each in crowds) * work_s / slots
    return {
        "polite_served": polite.served(),
        "goodput": goodput,
    }


def bursty_hour(seed):
    """60% load on average: in every 20 s, 2 s at 150% and the rest at 50%."""
    simulation = Simulation(seed, 4)
    proxy = simulation.proxy()
    clients = Clients(rate=1.5 * 4 / 0.25, work_s=0.25, patience_s=5, keys=CROWD)
    clients.shape = lambda now: 1 if now % 20 < 2 else 1 / 3
    proxy.serve(clients)
    simulation.run_until(3600)
    return {"served": clients.served(), "lowest_limit": min(proxy.limits_in(0, 3600))}


def long_overload(seed):
    """3x load for 30 minutes on 8 slots. `drift` is the last 5 minutes' limit over the second's."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    clients = proxy.serve(overloading(8, 0.5))
    simulation.run_until(1800)
    return {
        "goodput": clients.goodput(60, 1800) / 16,
        "drift": proxy.mean_limit(1500, 1800) / proxy.mean_limit(300, 600),
        "mean_limit": proxy.mean_limit(60, 1800),
        "highest_limit": max(proxy.limits_in(60, 1800)),
    }


def capacity_halves(seed, backend=Pool):
    """32 slots, 16 from 20 s, and 32 again from 60 s. Each figure is from 30 s after the change."""
    simulation = Simulation(seed, 32, backend)
    proxy = simulation.proxy()
    clients = proxy.serve(Clients(rate=480, work_s=0.1, keys=CROWD))
    for until, slots in ((20, 16), (60, 32), (100, 32)):
        simulation.run_until(until)
        simulation.backend.resize(slots)
    return {
        "halved_limit": proxy.mean_limit(50, 60),
        "halved_goodput": clients.goodput(50, 60) / 160,
        "restored_goodput": clients.goodput(90, 100) / 320,
    }


def latency_triples(seed, load):
    """From 20 s each answer takes 100 ms more, which uses none of the backend's 8 slots."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    clients = proxy.serve(Clients(rate=load * 160, work_s=0.05, keys=CROWD))
    simulation.run_until(20)
    simulation.delay_s = 0.1
    simulation.run_until(70)
    return {"goodput": clients.goodput(50, 70) / 160, "served": clients.served(20)}


def shifting_mix(seed):
    """100 requests a second to 200 slots. The 2 s route's part goes from 2% to 60% and back."""

    def slow_part(now):
        return (0.02, 0.3, 0.6, 0.05, 0.6)[min(4, int(now // 20))]

    simulation = Simulation(seed, 200)
    proxy = simulation.proxy()
    quick = Clients(rate=100, work_s=0.005, keys=CROWD, shape=lambda now: 1 - slow_part(now))
    slow = Clients(rate=100, work_s=2, keys=CROWD, route=1, shape=slow_part)
    quick.patience_s = slow.patience_s = patience_for(2)
    proxy.serve(quick), proxy.serve(slow)
    simulation.run_until(100)
    return {"quick_served": quick.served(), "slow_served": slow.served()}


def faulty_backend(seed, fault):
    """8 slots at 3x load, which fail from 20 s to 40 s. `growth` is of the limit in that time."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    clients = proxy.serve(overloading(8, 0.1))
    simulation.run_until(20)
    simulation.fault = fault
    simulation.run_until(40)
    simulation.fault = None
    # Hung requests keep their slots until they time out, at 80 s.
    back = 80 if fault == TIMED_OUT else 40
    simulation.run_until(back + 30)
    return {
        "growth": max(proxy.limits_in(20, 40)) / max(proxy.limits_in(15, 20.5)),
        "last_limit": proxy.limits_in(20, 40)[-1],
        "goodput_after": clients.goodput(back + 15, back + 30) / 80,
    }


def instant_errors(seed):
    return faulty_backend(seed, ERROR)


def hung_backend(seed):
    return faulty_backend(seed, TIMED_OUT)


def streams_and_uploads(seed, limit="adaptive"):
    """Short requests at 50% load, beside 150 open streams and 30 uploads of 10 s each."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy(limit)
    short = proxy.serve(Clients(rate=80, work_s=0.05, keys=CROWD))
    proxy.serve(Clients(rate=5, work_s=0.05, body_s=30, route=1, keys=range(1, 200)))
    uploads = proxy.serve(Clients(rate=3, work_s=0.05, upload_s=10, route=2, keys=range(200, 400)))
    simulation.run_until(90)
    return {"short_served": short.served(), "uploads_served": uploads.served()}


def streams_in_an_overload(seed):
    """Two thirds of a 3x load are streams of 30 s, on the route of the short requests."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    streams = proxy.serve(Clients(rate=160, work_s=0.1, body_s=30, keys=range(100, 104)))
    greedy = proxy.serve(Clients(rate=72, work_s=0.1, keys=range(200, 202)))
    polite = proxy.serve(Clients(rate=8, work_s=0.1))
    simulation.run_until(60)
    return {
        "goodput": sum(each.goodput(15, 60) for each in (streams, greedy, polite)) / 80,
        "limit": proxy.mean_limit(15, 60),
        "polite_served": polite.served(15),
    }


def retry_storm(seed):
    """A key at 2x load that retries each failure 3 times, from 10 s to 30 s, beside quiet keys."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    quiet = proxy.serve(Clients(rate=20, work_s=0.1, keys=CROWD, retries=3))
    proxy.serve(Clients(rate=160, work_s=0.1, retries=3, starts=10, ends=30))
    after = proxy.serve(Clients(rate=30, work_s=0.1, retries=3, starts=30))
    simulation.run_until(50)
    return {"quiet_served": quiet.served(), "noisy_served_after": after.served(35)}


def worker_killed(seed, workers, limit):
    """One worker dies at 15 s, unless it is the only one. The load ends at 30 s."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy(limit, workers)
    clients = proxy.serve(overloading(8, 0.1, ends=30))
    simulation.run_until(15)
    most_in_flight = simulation.backend.most_in_flight
    if workers > 1:
        proxy.kill(proxy.workers[0])
    simulation.run_until(35)
    return {
        "most_in_flight": most_in_flight,
        "highest_limit": max(proxy.limits_in(0, 15), default=limit),
        "goodput": clients.goodput(15, 30) / 80,
        "leaked": proxy.scheduler.servers.in_flight[SERVER] + proxy.scheduler.length[0],
    }


def proxies_sharing(seed, count, seconds=300):
    """Machines that between them have 3x the load of one backend. Figures are after 60 s."""
    simulation = Simulation(seed, 16)
    proxies = [simulation.proxy() for _ in range(count)]
    crowds = [each.serve(overloading(16 / count, 0.2)) for each in proxies]
    simulation.run_until(seconds)
    goodputs = [each.goodput(60, seconds) / 80 for each in crowds]
    return {
        "goodput": sum(goodputs),
        "smaller_part": min(goodputs) / sum(goodputs),
        "sum_of_limits": sum(each.mean_limit(60, seconds) for each in proxies),
    }


def trickle(seed):
    """One request a second for ten minutes."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy()
    clients = proxy.serve(Clients(rate=1, work_s=0.05, distribution="exponential"))
    simulation.run_until(600)
    return {"served": clients.served(), "different_limits": len(set(proxy.limits_in(0, 600)))}


def new_keys(seed, load, greedy_keys=0, patience_s=1.0, limit=8):
    """Keys that send one request each, and ten that return once a second. Figures are after 5 s."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy(limit)
    settings = {"work_s": 0.05, "patience_s": patience_s}
    new = proxy.serve(Clients(rate=load * 160, keys=range(10_000, 1 << 40), **settings))
    returning = proxy.serve(Clients(rate=10, keys=range(1, 11), **settings))
    if greedy_keys:
        proxy.serve(overloading(8, keys=range(100, 100 + greedy_keys), **settings))
    simulation.run_until(40 + patience_s)
    return {"new_served": new.served(5, 40), "returning_served": returning.served(5, 40)}


def dumped_backlog(seed):
    """New keys at 70% load. At 5 s one patient key sends 900 requests at once, and no more."""
    simulation = Simulation(seed, 8)
    proxy = simulation.proxy(8)
    new = proxy.serve(Clients(rate=112, work_s=0.05, keys=range(10_000, 1 << 40)))
    proxy.serve(Clients(rate=9000, work_s=0.05, patience_s=30, starts=5, ends=5.1))
    simulation.run_until(16)
    return {"new_served": new.served(5, 15)}


def one_bad_key(seed, limit, work_s, fails=False):
    """Quiet keys use 16 of 64 slots. From 10 s another asks for 100, on the same route."""
    simulation = Simulation(seed, 64)
    proxy = simulation.proxy(limit)
    quiet = proxy.serve(Clients(rate=160, work_s=0.1, keys=CROWD))
    bad = Clients(rate=100 / work_s, work_s=work_s, patience_s=patience_for(work_s), starts=10)
    bad.outcome = ERROR if fails else ANSWERED
    proxy.serve(bad)
    simulation.run_until(120)
    return {
        "quiet_served": quiet.served(20),
        "median_limit": median(proxy.limits_in(20, 120) or [limit]),
    }
