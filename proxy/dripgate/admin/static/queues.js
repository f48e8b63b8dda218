// A card for each upstream that has a queue. Its last minute comes from the counters at each poll.

// The rows of the chart of waits. Each is also a bound of one of the proxy's buckets.
const WAIT_BOUNDS_MS = [10, 100, 500, 2500, 10_000];
const OVERLOADED_FOR_MS = 10_000;

// By upstream: the polls of the last minute, the oldest first.
let queuePolls = new Map();

const lostBy = ({ shed, abandoned }) => shed.full + shed.timeout + abandoned;

function recordQueues(queues, nowMs) {
  queuePolls = new Map(queues.map((queue) => {
    // Counters fall when the proxy has restarted.
    const earlier = (queuePolls.get(queue.upstream) ?? []).filter(
      (poll) => poll.atMs > nowMs - HISTORY_MS && poll.waits.count <= queue.waits.count,
    );
    return [queue.upstream, [...earlier, { ...queue, atMs: nowMs }]];
  }));
}

function isOverloaded(queue) {
  const polls = queuePolls.get(queue.upstream);
  const since = polls.find((poll) => poll.atMs > polls.at(-1).atMs - OVERLOADED_FOR_MS);
  return lostBy(queue) > lostBy(since);
}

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
  write($(".full", card), count(queue.shed.full));
  write($(".timeout", card), count(queue.shed.timeout));
  write($(".abandoned", card), count(queue.abandoned));
  showWaits(card, first.waits, queue.waits);
}

function showWaits(card, before, now) {
  const total = now.count - before.count;
  write($(".mean", card), total ? `${duration((now.sum_ms - before.sum_ms) / total)} on average` : "none");
  const upTo = WAIT_BOUNDS_MS.map((ms) => now.up_to_ms[ms] - before.up_to_ms[ms]);
  const names = [...WAIT_BOUNDS_MS.map((ms) => `up to ${ms < 1000 ? `${ms} ms` : `${ms / 1000} s`}`), "longer"];
  const rows = [...upTo, total].map((sum, at) => ({ name: names[at], requests: sum - (upTo[at - 1] ?? 0) }));
  showList($(".waits", card), "meter", rows, (row) => row.name, (row, { name, requests }) => {
    showMeter(row, name, count(requests), total && requests / total);
  });
}

function showMeter(row, name, amount, share) {
  write($(".what", row), name);
  write($(".count", row), amount);
  $("progress", row).value = share;
}
