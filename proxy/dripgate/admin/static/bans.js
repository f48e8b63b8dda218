// Bans: the list, the form that bans an address, and what a look-up shows of them.

const MAX_SHOWN_BANS = 100;

// Those of zones.
let bans = [];
let bansAnswer = { bans, total: 0, total_everywhere: 0 };

async function refreshBans() {
  let problem = "";
  try {
    showBans(await callApi("bans"));
  } catch (error) {
    // `refresh` reports these two.
    if (error instanceof Unauthorized || error instanceof Unreachable) return;
    problem = `✕ This list is out of date: ${error.message}.`;
    // Address bans are known even so.
    if (error.answer?.addresses) showBans({ ...bansAnswer, ...error.answer });
  }
  if (!isPointingAtButton()) write($("#bans-error"), problem);
}

function showBans(answer) {
  const { addresses } = answer;
  bansAnswer = answer;
  bans = answer.bans;
  // A zone's ban that holds everywhere is in both lists.
  const others = bans.filter((ban) => !ban.everywhere);
  const total = answer.total_addresses + answer.total - answer.total_everywhere;
  const shown = [...addresses, ...others].slice(0, MAX_SHOWN_BANS);
  const cut = total > shown.length ? `, ${shown.length} shown` : "";
  write($("#ban-count"), total ? count(total) + cut : "");
  showList($("#bans"), "ban", shown, (ban) => `${ban.zone} ${ban.address ?? ban.id}`, showBan);
}

function showBan(row, ban) {
  write($(".note", row), joinParts(ban.zone ?? "by hand", `${duration(ban.left_ms)} left`));
  write($(".reason", row), ban.address && ban.zone ? "On every route" : (ban.note ?? ""));
  if (!ban.address) {
    bindKeyRow(row, ban.zone, ban, "Lift");
    return;
  }
  const name = $(".label", row);
  write(name, ban.address);
  name.title = `Look up ${ban.address}`;
  name.onclick = async () => {
    await lookUp(ban.address, ban.address, zones.filter((each) => each.name === ban.zone));
    $("#answer").focus();
  };
  bindLiftButton(row, ban.address);
}

function bindLiftButton(row, address) {
  bindAction(row, "Lift", `the ban of ${address}`, `lift the ban of ${address}`, async () => {
    const { lifted, warnings } = await callApi(banPath(address), "DELETE");
    const result = lifted.length ? `The ban of ${address} was lifted.` : `${address} has no ban.`;
    announce([`✓ ${result}`, ...warnings].join(" "));
  });
}

/** A row for each ban that holds this key, if it is an address. */
async function addressBanRows(key) {
  if (!looksLikeRange(key)) return [];
  const answer = await callApi(banPath(key)).catch(() => ({ bans: [] }));
  return answer.bans.map((ban) => {
    const row = cloneTemplate("allowance");
    write($(".name", row), "Every route");
    showVerdict($(".verdict", row), false, `Banned for ${duration(ban.left_ms)}`);
    write($(".note", row), joinParts(ban.address, `by ${ban.zone ?? "hand"}`, ban.note));
    bindLiftButton(row, ban.address);
    return row;
  });
}

const looksLikeRange = (text) => /^[\d.]{7,}(\/\d+)?$|^[\da-f]*:[\da-f]*:[\da-f:./]*$/i.test(text);

async function submitBan() {
  const address = $("#ban-address").value.trim();
  const terms = { for: $("#ban-for").value, note: $("#ban-note").value.trim() };
  if (!address) return;
  try {
    const ban = await callApi(banPath(address), "PUT", terms);
    const result = `${ban.address} is banned for ${duration(ban.left_ms)}.`;
    showVerdict($("#ban-result"), true, [result, ...ban.warnings].join("\n"));
    $("#ban-address").value = $("#ban-note").value = "";
    refreshBans();
  } catch (error) {
    showVerdict($("#ban-result"), false, error.message);
  }
}
