// A key's override: how it reads, the dialog that grants one, and its end.

const AMOUNT_EXAMPLES = { limit: "5000", max_wait: "5s" };

function showOverride(element, zone, key, text) {
  element.hidden = !key.override;
  if (!key.override) return;
  const granted = ["plan", ...zone.amounts].filter((name) => name in key.override);
  write($("p", element), joinParts(
    `Override: ${granted.map((name) => `${name} ${key.override[name]}`).join(", ")}`,
    `${duration(key.override.left_ms)} left`,
    key.override.note,
  ));
  const subject = `the override of ${key.label || key.id} in ${zone.name}`;
  bindAction($(".end", element), "End", subject, async () => {
    const { ended, warnings } = await callApi(overridePath(zone.name, key.id), "DELETE", { text });
    return withWarnings(ended.length ? `✓ Ended ${subject}.` : "It had ended already.", warnings);
  });
}

function bindGrant(button, zone, { id, label }, text) {
  const subject = `${label || "this key"} in ${zone.name}`;
  button.ariaLabel = `Override the limit of ${subject}`;
  button.onclick = () => {
    write($("#override-title"), `Override for ${subject}`);
    write($("#override-error"), "");
    $("#override").reset();
    $("#override-kind").replaceChildren(
      ...zone.amounts.map((name) => new Option(name, name)),
      ...zone.plans.map((name) => new Option(`plan ${name}`, `plan:${name}`)),
    );
    showAmountField();
    onSubmit($("#override"), () => grant(overridePath(zone.name, id), subject, text));
    $("#override-dialog").showModal();
  };
}

const chosenPlan = () => $("#override-kind").value.match(/^plan:(.*)/s)?.[1];

function showAmountField() {
  const field = $("#override-amount");
  field.disabled = field.parentElement.hidden = chosenPlan() !== undefined;
  field.placeholder = AMOUNT_EXAMPLES[$("#override-kind").value] ?? "";
}

async function grant(path, subject, text) {
  const plan = chosenPlan();
  const granted = plan ? { plan } : { [$("#override-kind").value]: $("#override-amount").value.trim() };
  const terms = { for: $("#override-for").value.trim(), note: $("#override-note").value.trim() };
  try {
    const { left_ms, warnings } = await callApi(path, "PUT", { ...granted, ...terms, text });
    $("#override-dialog").close();
    announce(withWarnings(`✓ Granted to ${subject}, for ${duration(left_ms)}.`, warnings));
    $("#answer").focus({ preventScroll: true });
    refreshAfterChange();
  } catch (error) {
    write($("#override-error"), `✕ ${error.message}`);
  }
}

$("#override-kind").onchange = showAmountField;
$("#override-cancel").onclick = () => $("#override-dialog").close();
