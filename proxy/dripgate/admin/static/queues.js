// A card for each upstream that has a queue. Its last minute comes from the counters at each poll.

// The chart of waits: where its rows divide, which is also at bounds of the proxy's buckets.
const WAIT_BOUNDS_MS = [10, 100, 500, 2500, 10_000];
const WAIT_ROWS = ["0–10 ms", "10–100 ms", "0.1–0.5 s", "0.5–2.5 s", "2.5–10 s", "over 10 s"];
const RECENT_MS = 10_000;
// The ways in which a queue loses a request, by their class on the card.
const LOSSES = {
  abandoned: (queue) => queue.abandoned,
  full: (queue) => queue.shed.full,
  timeout: (queue) => queue.shed.timeout,
};

// By upstream: the polls of the last minute, the oldest first.
let queuePolls = new Map();

function recordQueues(queues, nowMs) {
  queuePolls = new Map(queues.map((queue) => {
    // Counters fall when the proxy has restarted.
    const earlier = (queuePolls.get(queue.upstream) ?? []).filter(
      (poll) => poll.atMs > nowMs - HISTORY_MS && poll.waits.count <= queue.waits.count,
    );
    return [queue.upstream, [...earlier, { ...queue, atMs: nowMs }]];
  }));
}

/** How fast a counter has lately grown, per second. */
function recentRate(queue, counterOf) {
  const polls = queuePolls.get(queue.upstream);
  const now = polls.at(-1);
  const since = polls.find((poll) => poll.atMs > now.atMs - RECENT_MS);
  return since === now ? 0 : (counterOf(now) - counterOf(since)) * 1000 / (now.atMs - since.atMs);
}

const isOverloaded = (queue) => Object.values(LOSSES).some((counterOf) => recentRate(queue, counterOf) > 0);

function showQueues({ queues, servers }) {
  $("#queues").hidden = !queues.length;
  showList($("#queues"), "queue", queues, (queue) => queue.upstream, (card, queue) => {
    showQueue(card, queue);
    const own = servers.filter((server) => server.upstream === queue.upstream && server.limit);
    showList($(".slots", card), "meter", own, (server) => server.url, (row, { url, in_flight, limit }) => {
      showMeter(row, url, `${count(in_flight)} of ${count(limit)}`, in_flight / limit);
    });
  });
}

function showQueue(card, queue) {
  const [first] = queuePolls.get(queue.upstream);
  write($(".name", card), queue.upstream);
  write($(".rule", card), joinParts(
    queue.adaptive ? "adaptive limit" : "fixed limit",
    `fair by ${queue.fair_by}`,
    `waits up to ${duration(queue.max_wait_ms)}`,
  ));
  $(".tag", card).hidden = !isOverloaded(queue);
  write($(".length", card), `${count(queue.length)} of ${count(queue.size)}`);
  for (const [name, counterOf] of Object.entries(LOSSES)) {
    write($(`.${name} span`, card), rate(recentRate(queue, counterOf)));
    write($(`.${name} small`, card), `${figure.format(counterOf(queue))} in all`);
  }
  showWaits(card, first.waits, queue.waits);
}

function showWaits(card, before, now) {
  const total = now.count - before.count;
  write($(".mean", card), total ? `${duration((now.sum_ms - before.sum_ms) / total)} on average` : "none");
  const upTo = WAIT_BOUNDS_MS.map((ms) => now.up_to_ms[ms] - before.up_to_ms[ms]);
  const rows = [...upTo, total].map((sum, at) => ({ name: WAIT_ROWS[at], requests: sum - (upTo[at - 1] ?? 0) }));
  showList($(".waits", card), "meter", rows, (row) => row.name, (row, { name, requests }) => {
    showMeter(row, name, count(requests), total && requests / total);
  });
}

function showMeter(row, name, amount, share) {
  write($(".what", row), name);
  write($(".count", row), amount);
  $("progress", row).value = share;
}
