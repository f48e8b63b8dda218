// The health of the proxy, its upstreams and Redis.

const SERVER_STATES = {
  up: ["good", "Up"],
  failing: ["slow", "Failing"],
  down: ["bad", "Down"],
  not_checked: ["plain", "Not checked"],
};

function showStatus(status) {
  const { servers, queues, redis, reload_error } = status;
  write($("#version"), status.version);
  for (const name of ["workers", "connections", "in_flight"]) {
    write($(`#${name}`), figure.format(status[name]));
  }
  write($("#waiting"), figure.format(queues.reduce((sum, queue) => sum + queue.length, status.waiting)));
  write($("#loaded"), `Configured ${new Date(status.loaded_at * 1000).toLocaleString()}`);
  $("#reload-failure").hidden = !reload_error;
  write($("#reload-error"), reload_error ?? "");

  const services = [...servers.map(serverService), ...(redis ? [redisService(redis)] : [])];
  showList($("#services"), "service", services, (each) => each.id, (row, service) => {
    write($(".label", row), service.name);
    write($(".note", row), service.note);
    write($(".reason", row), service.reason ?? "");
    showVerdict($(".verdict", row), ...SERVER_STATES[service.state]);
  });

  const serversThatAre = (state) => {
    const found = servers.filter((server) => server.state === state).length;
    return found && `${counted(found, "server")} ${state}`;
  };
  const overloaded = queues.filter(isOverloaded).length;
  const trouble = joinParts(
    !status.ready && "Not taking requests",
    serversThatAre("down"),
    serversThatAre("failing"),
    overloaded && `${counted(overloaded, "upstream")} overloaded`,
    redis && !redis.up && "Redis down",
    reload_error && "Reload failed",
  );
  showHealth(trouble ? "bad" : "good", trouble || "Taking requests");
}

function serverService({ upstream, url, state, reason, seen_ago_ms, failures }) {
  const isUnknown = state === "not_checked";
  const lastUse = seen_ago_ms === null ? "no request yet" : `last used ${ago(seen_ago_ms)}`;
  return {
    id: `${upstream} ${url}`,
    name: url,
    state,
    note: joinParts(upstream !== url && upstream, isUnknown && lastUse, counted(failures, "failure")),
    reason: isUnknown && reason ? `That failed: ${reason}` : reason,
  };
}

function redisService({ up, nodes, on_failure, fallbacks }) {
  const now = up ? counted(nodes, "node") : `on_failure: ${on_failure}`;
  const note = joinParts(now, counted(fallbacks, "fallback"));
  return { id: "redis", name: "Redis", state: up ? "up" : "down", note };
}

function showHealth(tone, text, isUnreachable = false) {
  showVerdict($("#condition"), tone, text);
  document.title = tone === "good" ? "dripgate" : `${text} – dripgate`;
  document.body.classList.toggle("unreachable", isUnreachable);
}
