// Calls to the admin API. The token is sent in a header, never in a URL.

const TIMEOUT_MS = 5000;

class Unreachable extends Error {}
class Unauthorized extends Error {}

async function callApi(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  // A header's characters stand for bytes.
  const bytes = token && String.fromCharCode(...new TextEncoder().encode(token));
  const headers = token ? { Authorization: `Bearer ${bytes}` } : {};
  let response, text;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(path, { method, headers, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Unreachable("the proxy does not answer");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === 401) throw new Unauthorized("the token is not accepted");
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  throw new Error(isJson ? JSON.parse(text).error : `the answer was ${response.status}`);
}

const keyPath = (zone, key) => `zones/${encodeURIComponent(zone)}/keys/${encodeURIComponent(key)}`;
