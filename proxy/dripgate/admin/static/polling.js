// Keeps the page current.

const POLL_MS = 1000;
const LOOK_UP_POLL_MS = 2000;
// Listing bans scans whole tables, and Redis.
const BANS_POLL_MS = 5000;

let answeredAt = null;

async function refresh() {
  try {
    // One after the other, so that the counters are timed as they arrive.
    const status = await callApi("status");
    ({ zones } = await callApi("zones"));
    if (isSigningIn()) return;
    record(zones, performance.now());
    recordQueues(status.queues, performance.now());
    answeredAt = new Date();
    showSession(status.read_only);
    showStatus(status);
    showQueues(status);
    showZones();
  } catch (error) {
    // What happened meanwhile is unknown, and stays a gap in the charts.
    for (const history of histories.values()) history.decisions = null;
    if (error instanceof Unauthorized) return askForToken();
    const cause = error instanceof Unreachable ? "" : `: ${error.message}`;
    const age = answeredAt ? `. Last seen ${answeredAt.toLocaleTimeString()}` : "";
    showHealth("bad", `Cannot reach the proxy${cause}${age}`, true);
  }
}

function refreshAfterChange() {
  refreshBans();
  refreshLookUp();
}

/** Calls `update` repeatedly. It waits for each response, so that requests do not pile up. */
async function poll(update, intervalMs) {
  if (!isSigningIn()) await update();
  setTimeout(poll, isSigningIn() ? POLL_MS : intervalMs, update, intervalMs);
}

poll(refresh, POLL_MS);
poll(refreshBans, BANS_POLL_MS);
poll(() => document.hidden || isLookingUp() || refreshLookUp(), LOOK_UP_POLL_MS);
