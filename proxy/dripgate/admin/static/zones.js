// The zones: which of them are refusing, and a card for each.

const REFUSING_FOR_MS = 60_000;

let zones = [];

function showZones() {
  $("#no-zones").hidden = zones.length > 0 || queuePolls.size > 0;
  showList($("#zones"), "zone", zones, (zone) => zone.name, showZone);

  const refusing = zones.filter((zone) => (zone.refused_ago_ms ?? Infinity) < REFUSING_FOR_MS);
  showList($("#refusing"), "refusing", refusing, (zone) => zone.name, (entry, zone) => {
    const perSecond = histories.get(zone.name).spans.at(-1)?.rates.REJECTED;
    write($("b", entry), zone.name);
    write($("span", entry), perSecond ? rate(perSecond) : ago(zone.refused_ago_ms));
    $("button", entry).onclick = () => {
      [...$("#zones").children].find((card) => card.dataset.id === zone.name).focus();
    };
  });
}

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
    bindKeyLink($(".label", row), key);
    bindReset($(".action", row), zone.name, key);
    write($(".count", row), count(key.refusals));
    $(".tag", row).hidden = !bans.some((ban) => ban.zone === zone.name && ban.id === key.id);
  });
}
