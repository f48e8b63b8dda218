// The look-up of one client. Its answer stays current for as long as it is open.

// A label this long may have been cut.
const MAX_WHOLE_LABEL_BYTES = 45;
// The longest IPv6 range fits.
const MAX_SHOWN_LENGTH = 49;

// The text that is looked up, what to call it, and the request for it that is under way.
let asked = null;

const isLookingUp = () => Boolean(asked?.request);

/** A token would fill the screen, and show in every screenshot. */
const shortened = (text) => (text.length > MAX_SHOWN_LENGTH ? `${text.slice(0, 8)}…${text.slice(-4)}` : text);

function lookUp(text, name = shortened(text)) {
  asked = { text, name, request: null };
  for (const list of $("#findings").querySelectorAll("ul")) list.replaceChildren();
  releaseHold();
  showVerdict($("#summary"), "plain", "Looking…");
  write($("#asked"), name);
  $("#findings").hidden = true;
  $("#answer").hidden = false;
  return refreshLookUp();
}

function closeLookUp() {
  asked = null;
  $("#key").value = "";
  write($("#asked"), "");
  $("#answer").hidden = true;
}

async function refreshLookUp() {
  if (!asked) return;
  const request = (asked.request = callApi("look-up", "POST", { text: asked.text }));
  const { answer, error } = await request.then((answer) => ({ answer }), (error) => ({ error }));
  if (asked?.request !== request) return;
  asked.request = null;
  $("#findings").classList.toggle("stale", !answer);
  if (answer) showAnswer(answer, asked.text);
  else showVerdict($("#summary"), "plain", `No answer: ${error.message}`);
}

/** Makes a key's label look it up. One that is masked or cut goes by its id. */
function bindKeyLink(link, { id, label }) {
  const name = label || id;
  const isWhole = label && !label.startsWith("***") && new Blob([label]).size <= MAX_WHOLE_LABEL_BYTES;
  write(link, name);
  link.title = `Look up ${name}`;
  link.onclick = () => {
    $("#key").value = "";
    lookUp(isWhole ? label : (id ?? label), name);
    $("#answer").focus();
  };
}

function showAnswer(answer, text) {
  $("#findings").hidden = false;
  showVerdict($("#summary"), ...summaryOf(answer));
  // A wait counts down, and should not be read out each time.
  $("#summary").ariaLive = asked.wasAnswered ? "off" : "polite";
  asked.wasAnswered = true;
  write($("#asked"), `${asked.name} · updated ${new Date().toLocaleTimeString()}`);

  const crowded = answer.zones.filter((zone) => zone.more_keys).map(
    (zone) => `Zone ${zone.name} has refused ${counted(zone.more_keys, "more key")} from here.`,
  );
  showList($("#warnings"), "warning", [...answer.warnings, ...crowded], String, write);
  showList($("#address-bans"), "address-ban", answer.bans, (ban) => `${ban.zone} ${ban.address}`, showAddressBan);

  const keys = answer.zones.flatMap((zone) => zone.keys.map((key) => ({ zone, key })));
  showList($("#keys"), "key", keys, ({ zone, key }) => `${zone.name} ${key.id}`, (row, { zone, key }) => {
    showKey(row, zone, key, text);
  });
  showUnrecorded(answer.zones.filter((zone) => !zone.keys.length), text);

  const idOf = ({ node, address, route, zone, rule, id, reason, dry_run }) =>
    JSON.stringify([node, address, route, zone, rule, id, reason, dry_run]);
  showList($("#refusals"), "refusal", answer.refusals, idOf, showRefusal);
}

function showAddressBan(row, ban) {
  showVerdict($(".verdict", row), "bad", `Banned for ${duration(ban.left_ms)}`);
  write($(".note", row), joinParts(ban.address, `by ${ban.zone ?? "hand"}`, ban.note));
  bindLift($(".action", row), ban.address);
}

function showKey(row, zone, key, text) {
  row.dataset.zone = zone.name;
  write($(".name", row), zone.name);
  // Masked keys may look alike.
  const hasTwin = zone.keys.some((each) => each !== key && each.label === key.label);
  write($(".label", row), joinParts(key.label, (hasTwin || !key.label) && key.id));
  write($(".plan", row), key.plan ? `plan ${key.plan}` : "no plan");
  $(".plan", row).hidden = !zone.plans.length;
  bindReset($(".reset", row), zone.name, key, { text });
  bindGrant($(".grant", row), zone, key, text);
  showOverride($(".override", row), zone, key, text);
  showList($(".uses", row), "use", key.uses, (use) => use.routes[0], (line, use) => {
    write($(".routes", line), joinParts(routesOf(use), use.cost > 1 && `cost ${count(use.cost)}`,
      typeof use.cost === "string" && `cost ${use.cost}`, use.dry_run && "dry run"));
    showVerdict($(".verdict", line), ...verdictOf(zone, key, use));
    write($(".detail", line), joinParts(
      key.banned_for_ms && `banned for ${duration(key.banned_for_ms)}`,
      use.node && `on ${use.node}, which counts by itself: reset it there`,
      key.fallback && "on this node, without Redis",
    ));
    write($(".usage p", line), joinParts(
      usageOf(zone, use),
      use.used && use.reset_ms && `all back in ${duration(use.reset_ms)}`,
    ));
    $("progress", line).hidden = !use.limit;
    $("progress", line).value = use.limit ? use.used / use.limit : 0;
  });
}

function showUnrecorded(zones, text) {
  $("#unrecorded").hidden = !zones.length;
  write($("#unrecorded summary"), `No record in ${counted(zones.length, "zone")}`);
  showList($("#unrecorded ul"), "unrecorded", zones, (zone) => zone.name, (row, zone) => {
    write($(".name", row), zone.name);
    write($(".note", row), `by ${zone.key.join(" or ")}`);
    $(".grant", row).hidden = !zone.expected_id;
    bindGrant($(".grant", row), zone, { id: zone.expected_id }, text);
  });
}

function showRefusal(row, refusal) {
  const outcome = refusal.dry_run ? "Would have been refused" : refusal.status;
  write($(".when", row), ago(refusal.ago_ms));
  write($(".what", row), `${outcome}${refusal.route ? ` on ${refusal.route}` : ""}: ${causeOf(refusal)}`);
  write($(".what + .note", row), joinParts(
    `from ${refusal.address}`,
    refusal.label !== refusal.address && refusal.label && `key ${refusal.label}`,
    refusal.count > 1 && `first ${ago(refusal.first_ago_ms)}`,
    refusal.node && `on ${refusal.node}`,
    refusal.has_request && (refusal.count > 1 ? "includes this request" : "this request"),
  ));
  write($(".count", row), `${count(refusal.count)}×`);
}

onSubmit($("#look-up"), () => {
  const text = $("#key").value.trim();
  if (text) lookUp(text);
});

$("#close-answer").onclick = () => {
  closeLookUp();
  $("#key").focus();
};
