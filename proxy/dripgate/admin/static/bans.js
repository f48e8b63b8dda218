// Bans: the list, and the form that bans an address.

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
    problem = error.answer?.bans
      ? "Redis is down. These are the bans that this node knows, and others may hold elsewhere."
      : `This list is out of date: ${error.message}.`;
    if (error.answer?.addresses) showBans({ ...bansAnswer, ...error.answer });
  }
  write($("#bans-error"), problem);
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
  if (ban.address) {
    bindKeyLink($(".label", row), { label: ban.address });
    bindLift($(".action", row), ban.address);
  } else {
    bindKeyLink($(".label", row), ban);
    bindReset($(".action", row), ban.zone, ban, { verb: "Lift" });
  }
}

async function submitBan() {
  const address = $("#ban-address").value.trim();
  const terms = { for: $("#ban-for").value, note: $("#ban-note").value.trim() };
  if (!address) return;
  try {
    const ban = await callApi(banPath(address), "PUT", terms);
    const result = `${ban.address} is banned for ${duration(ban.left_ms)}.`;
    showVerdict($("#ban-result"), "good", [result, ...ban.warnings].join("\n"));
    $("#ban-address").value = $("#ban-note").value = "";
    refreshAfterChange();
  } catch (error) {
    showVerdict($("#ban-result"), "bad", error.message);
  }
}

onSubmit($("#ban"), submitBan);
