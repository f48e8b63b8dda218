// Calls to the admin API. The token goes in a header and a looked-up text in a body, never in a URL.

const TIMEOUT_MS = 5000;
// A change or a look-up may wait for Redis more than once.
const CHANGE_TIMEOUT_MS = 15000;

class Unreachable extends Error {}
class Unauthorized extends Error {}

async function callApi(path, method = "GET", fields = undefined) {
  const token = sessionStorage.getItem("token");
  // A header's characters stand for bytes.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  let response, text;
  try {
    const signal = AbortSignal.timeout(method === "GET" ? TIMEOUT_MS : CHANGE_TIMEOUT_MS);
    const body = fields && JSON.stringify(fields);
    response = await fetch(path, { method, headers, body, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Unreachable("the proxy does not answer");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === 401) throw new Unauthorized("the token is not accepted");
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson ? JSON.parse(text) : { error: text.trim() || `status ${response.status}` };
  throw Object.assign(new Error(answer.error), { answer });
}

const banPath = (address) => `bans/${encodeURIComponent(address)}`;
const keyPath = (zone, id) => `zones/${encodeURIComponent(zone)}/keys/${id}`;
const overridePath = (zone, id) => `overrides/${encodeURIComponent(zone)}/${id}`;
