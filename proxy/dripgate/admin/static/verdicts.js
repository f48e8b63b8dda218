// Puts a look-up's answer into words. Nothing here is a tick: no record proves that a client is served.

// Each state's tone and words, from the worst to the mildest.
const STATES = {
  over_quota: ["bad", () => "Refused: it costs more than the whole limit"],
  refused: ["bad", (wait) => `Refused ${wait}`],
  refused_if_costly: ["bad", () => "Refused if it costs more than is left"],
  waiting: ["slow", (wait) => `Waiting: the next request is held ${wait}`],
  paced: ["slow", () => "Paced: responses are being slowed"],
  would_be_refused: ["trial", (wait) => `Would be refused ${wait}`],
  would_wait: ["trial", (wait) => `Would be held ${wait}`],
  would_be_paced: ["trial", () => "Would be paced"],
  unknown: ["plain", () => "Not known"],
  within_limit: ["plain", () => "Within the limit"],
  unlimited: ["plain", () => "Unlimited"],
};

const REASONS = {
  limit: "over the limit",
  ban: "banned",
  denied: "denied",
  unavailable: "could not be counted",
  delay_queue_full: "too many requests were waiting",
  overload: "its backend was overloaded",
  no_route: "no route matches",
  split_segment: "the path only begins like the route's",
  too_large: "the body is too large",
  ambiguous: "a header or an argument came twice",
  unreadable_body: "the body could not be read",
  cost_too_high: "it costs more than the whole limit",
};

function verdictOf(zone, key, use) {
  const [tone, words] = STATES[use.state];
  // Nobody knows when a slot will be free.
  const isByTime = zone.algorithm !== "concurrency" || key.banned_for_ms;
  return [tone, words(isByTime ? `for ${duration(use.wait_ms)}` : "until a request ends")];
}

function routesOf({ routes, total_routes }) {
  const more = total_routes - routes.length;
  return routes.join(", ") + (more ? ` and ${count(more)} more` : "");
}

function usageOf(zone, { used, limit }) {
  if (used === null) return "";
  const amount = limit === null ? count(used) : `${count(used)} of ${count(limit)}`;
  return `${amount} ${zone.algorithm === "concurrency" ? "in flight" : "used"}`;
}

/** The one line above an answer. If the text is a request's id, that request's fate comes first. */
function summaryOf(answer) {
  const [tone, now] = standingOf(answer);
  if (!answer.refusals.length || !answer.refusals.every((each) => each.has_request)) return [tone, now];
  const refusal = answer.refusals.find((each) => !each.dry_run) ?? answer.refusals[0];
  const fate = refusal.dry_run ? "would have been refused" : `got ${refusal.status}`;
  const then = `This request ${fate}: ${causeOf(refusal)}`;
  return tone === "bad" ? [tone, joinParts(then, now)] : [refusal.dry_run ? "trial" : "plain", then];
}

/** The worst that holds now. */
function standingOf({ bans, zones, refusals }) {
  const ranks = Object.keys(STATES);
  const [worst] = zones
    .flatMap((zone) => zone.keys.flatMap((key) => key.uses.map((use) => ({ zone, key, use }))))
    .sort((a, b) => ranks.indexOf(a.use.state) - ranks.indexOf(b.use.state) || b.use.wait_ms - a.use.wait_ms);
  const [tone, verdict] = worst ? verdictOf(worst.zone, worst.key, worst.use) : ["plain"];
  const now = worst && `${verdict}, by ${worst.zone.name} on ${routesOf(worst.use)}`;
  if (bans.length) {
    const leftMs = Math.max(...bans.map((ban) => ban.left_ms));
    const outlasts = tone === "bad" && worst.use.wait_ms > leftMs + 1000;
    return ["bad", joinParts(outlasts && now, `Banned on every route for ${duration(leftMs)}`)];
  }
  if (tone === "bad") return [tone, now];
  const last = refusals.find((refusal) => !refusal.dry_run);
  const before = last && `Last refused ${ago(last.ago_ms)}: ${causeOf(last)}`;
  if (tone !== "plain") return [tone, joinParts(now, before)];
  if (worst?.use.state === "unknown") return [tone, joinParts(now, before)];
  if (before) return [tone, before];
  if (refusals.length) return ["trial", `Would have been refused ${ago(refusals[0].ago_ms)}`];
  return [tone, worst ? "No refusal is on record" : "No record of this"];
}

function causeOf({ reason, zone, rule }) {
  if (reason === "unavailable" && !zone) return "it could not wait for the issuer's keys";
  const where = rule ? ` by ${rule}` : zone ? ` in ${zone}` : "";
  return (REASONS[reason] ?? reason) + where;
}
