// Server requests, DOM helpers and configuration that the other scripts share.
"use strict";

const TOKEN = new URLSearchParams(location.search).get("token");
const CONFIG = JSON.parse(document.body.dataset.config);
const SVG_TAGS = ["svg", "g", "rect", "circle", "text", "polyline", "polygon"];
const UNREACHABLE_MESSAGE = "`spinelabeler review` does not answer. Restart it, and open the address that it prints.";

class ServerError extends Error {
  /** `status` is the HTTP status code, or 0 if there was no response. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

function buildUrl(path) {
  const url = new URL(path, location);
  url.searchParams.set("token", TOKEN);
  return url.href;
}

/** GET `path`, or POST `body` to it, and return the parsed response. Throws a `ServerError` on failure. */
async function fetchJson(path, body) {
  const postOptions = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(buildUrl(path), body ? postOptions : {});
  } catch {
    throw new ServerError(UNREACHABLE_MESSAGE, 0);
  }
  if (response.ok) return response.json();
  const hasMessage = response.headers.get("Content-Type")?.startsWith("text/plain");
  throw new ServerError(hasMessage ? await response.text() : `${response.statusText}.`, response.status);
}

function getElement(id) {
  return document.getElementById(id);
}

/** Function-valued `attributes` become event listeners. String `children` become text nodes, never markup. */
function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

/** Set an element's text only if it differs, so that open menus and clicks in progress are not disturbed. */
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function clamp(value, min, max) {
  return Math.max(min, Math.min(max, value));
}

/** Return text such as "confident, checked" for a scan's summary. */
function formatStatus(summary) {
  return summary.is_reviewed && summary.status !== "excluded" ? `${summary.status}, checked` : summary.status;
}
