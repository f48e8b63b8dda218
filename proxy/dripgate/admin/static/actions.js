// The buttons that change something. Each says what the proxy did, which may be nothing.

/** `act` returns what to announce. The button runs it once, until its row is shown again. */
function bindAction(button, verb, subject, act) {
  if (button.ariaBusy === "true") return;
  write(button, verb);
  button.ariaLabel = `${verb} ${subject}`;
  // Not `disabled`, which would drop the focus.
  button.ariaDisabled = "false";
  button.onclick = async () => {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = button.ariaBusy = "true";
    try {
      announce(await act());
      write(button, "Done");
      if ($("#answer").contains(button)) {
        // Its row may go, and the answer must show that at once.
        $("#answer").focus({ preventScroll: true });
        releaseHold();
      }
    } catch (error) {
      button.ariaDisabled = "false";
      announce(`✕ Could not ${verb.toLowerCase()} ${subject}: ${error.message}`);
    }
    button.ariaBusy = "false";
    refreshAfterChange();
  };
}

const withWarnings = (result, warnings) => [result, ...warnings].join(" ");

/** The key goes by its id. `text` is what it was looked up by, which may tell the proxy more. */
function bindReset(button, zone, { id, label }, { verb = "Reset", text } = {}) {
  const subject = `${label || id} in ${zone}`;
  bindAction(button, verb, subject, async () => {
    const answer = await callApi(keyPath(zone, id), "DELETE", text && { text }).catch((error) => {
      // Without Redis, it still clears what this node keeps.
      if (error.answer?.cleared) return error.answer;
      throw error;
    });
    const cleared = answer.cleared.map((each) => `the ${each}`).join(" and ");
    const result = cleared ? `Cleared ${cleared} of ${subject}.` : `Nothing was cleared for ${subject}.`;
    return withWarnings(cleared && !answer.error ? `✓ ${result}` : result, answer.warnings);
  });
}

function bindLift(button, address) {
  bindAction(button, "Lift", `the ban of ${address}`, async () => {
    const { lifted, warnings } = await callApi(banPath(address), "DELETE");
    const result = lifted.length ? `✓ The ban of ${address} was lifted.` : `${address} has no ban.`;
    return withWarnings(result, warnings);
  });
}
