// The status page: what it shows, and the polling that keeps it current.

const POLL_MS = 1000;
// Listing bans scans whole tables, and Redis.
const BANS_POLL_MS = 5000;

let zones = [];
let answeredAt = null;

// Zones and keys

function showZone(card, zone) {
  const history = histories.get(zone.name);
  const { decisions } = zone;
  write($(".name", card), zone.name);
  $(".dry-run", card).hidden = !zone.dry_run;
  write($(".rule", card), joinParts(
    `${zone.algorithm.replace("_", " ")} by ${zone.key.join(" or ")}`,
    zone.store === "redis" && "shared through Redis",
  ));
  write($(".ranking", card), zone.dry_run ? "Would be refused" : "Most refused");
  write($(".totals", card), joinParts(
    !zone.dry_run && `${count(decisions.REJECTED)} refused in all`,
    decisions.REJECTED_DRY_RUN && `${count(decisions.REJECTED_DRY_RUN)} would have been refused`,
    zone.store === "local" && `table ${Math.round(100 * zone.fill)}% full`,
    zone.evictions && counted(zone.evictions, "eviction"),
    zone.lost_bans && counted(zone.lost_bans, "lost ban"),
    zone.empty_keys && `${count(zone.empty_keys)} without a key`,
  ));

  // A route may use a zone as a dry run although the zone is not one.
  const outcomes = Object.keys(OUTCOMES).filter(
    (each) => each === "PASSED" || decisions[each] || each.endsWith("DRY_RUN") === zone.dry_run,
  );
  showList($(".legend", card), "outcome", outcomes, String, (entry, outcome) => {
    const latest = history.spans.at(-1);
    $("rect", entry).classList.add(outcome);
    write($("span", entry), OUTCOMES[outcome]);
    write($("b", entry), latest ? rate(latest.rates[outcome]) : "–");
  });
  drawChart(card, history);

  showList($(".refused", card), "refused", zone.most_refused, (key) => key.id, (row, key) => {
    bindKeyRow(row, zone.name, key, "Reset");
    write($(".count", row), count(key.refusals));
    $(".tag", row).hidden = !bans.some((ban) => ban.zone === zone.name && ban.id === key.id);
  });
}

/** Sets up a key's row. It refers to the key by id, as the label may be masked or truncated. */
function bindKeyRow(row, zone, { id, label }, verb) {
  const name = $(".label", row);
  write(name, label || id);
  name.title = `Look up ${label || id}`;
  name.onclick = async () => {
    await lookUp(id, label || id, zones.filter((each) => each.name === zone));
    $("#answer").focus();
  };
  bindResetButton(row, zone, id, label || id, verb);
}

function bindResetButton(row, zone, key, label, verb, onReset = () => {}) {
  bindAction(row, verb, `${label} in ${zone}`, `reset ${label}`, async () => {
    onReset(await callApi(keyPath(zone, key), "DELETE"));
    announce(`✓ ${label} was reset in ${zone}.`);
  });
}

/** Sets up a row's button, which runs `act` once. `attempt` names that in a failure's message. */
function bindAction(row, verb, subject, attempt, act) {
  const button = $(".action", row);
  write(button, verb);
  button.ariaLabel = `${verb} ${subject}`;
  // Not `disabled`, which would drop the focus.
  button.ariaDisabled = "false";
  button.onclick = async () => {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    try {
      await act();
      write(button, "Done");
      refreshBans();
    } catch (error) {
      button.ariaDisabled = "false";
      announce(`✕ Could not ${attempt}: ${error.message}.`);
    }
  };
}

let latestLookUp;

async function lookUp(key, label, inZones) {
  const ofZones = inZones.map((zone) => allowanceRow(zone, key, label));
  const rows = Promise.all([addressBanRows(key), ...ofZones]);
  latestLookUp = rows;
  const found = await rows;
  if (latestLookUp !== rows) return;
  write($("#asked"), `${label} at ${new Date().toLocaleTimeString()}`);
  $("#allowances").replaceChildren(...found.flat());
}

async function allowanceRow(zone, key, label) {
  const row = cloneTemplate("allowance");
  const show = (allowance) => showAllowance(row, zone, allowance);
  write($(".name", row), zone.name);
  try {
    show(await callApi(keyPath(zone.name, key)));
    bindResetButton(row, zone.name, key, label, "Reset", show);
  } catch (error) {
    showVerdict($(".verdict", row), false, `Unknown: ${error.message}`);
    $(".action", row).remove();
  }
  return row;
}

function showAllowance(row, zone, { limit, remaining, retry_after_ms, reset_ms, banned_for_ms }) {
  const refused = zone.dry_run ? "Would be refused" : "Refused";
  let verdict = "Not limited";
  if (banned_for_ms) verdict = `Banned for ${duration(banned_for_ms)}`;
  else if (retry_after_ms) verdict = `${refused} for ${duration(retry_after_ms)}`;
  showVerdict($(".verdict", row), !banned_for_ms && !retry_after_ms, verdict);
  write($(".note", row), joinParts(
    zone.dry_run && "dry run",
    limit !== null && `${count(remaining)} of ${count(limit)} left`,
    reset_ms && `full again in ${duration(reset_ms)}`,
  ));
}

// Health

function showStatus(status) {
  const { servers, redis, reload_error } = status;
  write($("#version"), status.version);
  for (const name of ["workers", "connections", "in_flight", "waiting"]) {
    write($(`#${name}`), figure.format(status[name]));
  }
  write($("#loaded"), `Configured ${new Date(status.loaded_at * 1000).toLocaleString()}`);
  if (!isPointingAtButton()) {
    $("#reload-failure").hidden = !reload_error;
    write($("#reload-error"), reload_error ?? "");
  }

  const services = servers.map(({ upstream, url, up, failures }) => ({
    id: `${upstream} ${url}`,
    name: url,
    up,
    note: joinParts(upstream !== url && upstream, counted(failures, "failure")),
  }));
  if (redis) {
    const state = redis.up ? counted(redis.nodes, "node") : `on_failure: ${redis.on_failure}`;
    const note = joinParts(state, counted(redis.fallbacks, "fallback"));
    services.push({ id: "redis", name: "Redis", up: redis.up, note });
  }
  showList($("#services"), "service", services, (each) => each.id, (row, { name, up, note }) => {
    write($(".label", row), name);
    $(".label", row).title = name;
    write($(".note", row), note);
    showVerdict($(".verdict", row), up, up ? "Up" : "Down");
  });

  const down = servers.filter((server) => !server.up).length;
  const trouble = joinParts(
    !status.ready && "Not taking requests",
    down && `${counted(down, "server")} down`,
    redis && !redis.up && "Redis down",
    reload_error && "Reload failed",
  );
  showHealth(!trouble, trouble || "Taking requests");
}

function showHealth(isGood, text, isUnreachable = false) {
  showVerdict($("#condition"), isGood, text);
  document.title = isGood ? "dripgate" : `${text} – dripgate`;
  document.body.classList.toggle("unreachable", isUnreachable);
}

// Polling

const isSigningIn = () => !$("#sign-in").hidden;

function askForToken() {
  write($("#token-error"), sessionStorage.getItem("token") ? "✕ That token is not accepted." : "");
  sessionStorage.removeItem("token");
  showHealth(false, "Not signed in");
  $("#dashboard").hidden = true;
  $("#sign-in").hidden = false;
  $("#token").focus();
}

async function refresh() {
  try {
    // One after the other, so that the counters are timed as they arrive.
    const status = await callApi("status");
    ({ zones } = await callApi("zones"));
    record(zones, performance.now());
    answeredAt = new Date();
    $("#dashboard").hidden = false;
    $("#no-zones").hidden = zones.length > 0;
    $("#held").hidden = !isPointingAtButton();
    showStatus(status);
    showList($("#zones"), "zone", zones, (zone) => zone.name, showZone);
  } catch (error) {
    // What happened meanwhile is unknown, and stays a gap in the charts.
    for (const history of histories.values()) history.decisions = null;
    if (error instanceof Unauthorized) return askForToken();
    const cause = error instanceof Unreachable ? "" : `: ${error.message}`;
    const age = answeredAt ? `. Last seen ${answeredAt.toLocaleTimeString()}` : "";
    showHealth(false, `Cannot reach the proxy${cause}${age}`, true);
  }
}

/** Calls `update` repeatedly. It waits for each response, so that requests do not pile up. */
async function poll(update, intervalMs) {
  if (!isSigningIn()) await update();
  setTimeout(poll, isSigningIn() ? POLL_MS : intervalMs, update, intervalMs);
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = "";
  $("#sign-in").hidden = true;
  write($("#condition"), "Connecting…");
};

$("#look-up").onsubmit = (event) => {
  event.preventDefault();
  const key = $("#key").value.trim();
  if (key) lookUp(key, key, zones);
};

$("#ban").onsubmit = (event) => {
  event.preventDefault();
  submitBan();
};

poll(refresh, POLL_MS);
poll(refreshBans, BANS_POLL_MS);
