// Signing in and out. The token is kept until the tab closes.

let hasJustSignedIn = false;

const isSigningIn = () => !$("#sign-in").hidden;

function askForToken() {
  if (isSigningIn()) return;
  write($("#token-error"), sessionStorage.getItem("token") ? "✕ That token is not accepted." : "");
  sessionStorage.removeItem("token");
  closeLookUp();
  $("#override-dialog").close();
  showHealth("plain", "Not signed in");
  $("#dashboard").hidden = $("#sign-out").hidden = $("#read-only").hidden = true;
  $("#sign-in").hidden = false;
  $("#token").focus();
}

function showSession(isReadOnly) {
  document.body.classList.toggle("read-only", isReadOnly);
  $("#read-only").hidden = !isReadOnly;
  $("#sign-out").hidden = !sessionStorage.getItem("token");
  $("#dashboard").hidden = false;
  if (hasJustSignedIn) $("#key").focus();
  hasJustSignedIn = false;
}

onSubmit($("#sign-in"), () => {
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = "";
  $("#sign-in").hidden = true;
  hasJustSignedIn = true;
  write($("#condition"), "Connecting…");
});

// Loading the page again leaves nothing of the session in it.
$("#sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
