// Talking to qcnet, and telling the user how it went.

import { byId, patches } from "./dom.js";

sessionStorage.tab ??= crypto.getRandomValues(new Uint32Array(2)).join("-");

/** The server's latest account of the study, and who wants to hear of changes to it. */
export const live = { state: null, listeners: new Set() };

const QUICK_POLLS = 50;
const QUICK_POLL_MS = 40;

let quickPolls = 0;
let saves = Promise.resolve();
let unsaved = 0;
let failed = null;

export async function call(route, options) {
  const response = await fetch(`api/${route}`, options).catch((cause) => {
    throw new Error("qcnet is not answering.", { cause });
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = async (route) => (await call(route)).json();
export const bytes = async (route) => (await call(route)).arrayBuffer();

export async function post(route, body = {}) {
  const headers = {
    "Content-Type": "application/json",
    "Qcnet-Run": live.state.run,
    "Qcnet-Tab": sessionStorage.tab,
  };
  return (await call(route, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * Send a change, after any still on their way. Gives the reply, or null after showing a failure.
 * `confirmation` makes the words to show from the reply, which comes once the change is on disk.
 */
export function save(route, body, confirmation, failure = "Not saved.") {
  unsaved += 1;
  say("Saving…", "busy");
  saves = saves.then(async () => {
    try {
      const reply = await post(route, body);
      if (live.state.study.tiles) followRefit();
      if (failed === route && route.endsWith("/answer")) byId("problem").hidden = true;
      if (unsaved === 1) say(confirmation(reply), "saved");
      return reply;
    } catch (error) {
      say(failure, "failed");
      complain(`${failure} ${error.message}`);
      failed = route;
      return null;
    } finally {
      unsaved -= 1;
    }
  });
  return saves;
}

/** Take back an action, by default this tab's latest. */
export function undo(action = null) {
  const confirmation = (reply) =>
    reply.patches > 1 ? `Undid ${patches(reply.patches)}` : "Undone";
  return save("undo", { action }, confirmation, "Not undone.");
}

/** Show a problem until it is dismissed. */
export function complain(message) {
  failed = null;
  byId("problem").firstElementChild.textContent = message;
  byId("problem").hidden = false;
}

function say(message, kind = "") {
  Object.assign(byId("status"), { textContent: message, className: kind });
}

/** Poll quickly for a moment, so that a refit shows as soon as it is done. */
async function followRefit() {
  const following = quickPolls > 0;
  quickPolls = QUICK_POLLS;
  if (following) return;
  while (quickPolls > 0) {
    await new Promise((resume) => setTimeout(resume, QUICK_POLL_MS));
    await poll();
    const { busy, unlearnt } = live.state.model;
    quickPolls = busy || unlearnt ? quickPolls - 1 : 0;
  }
}

/** Ask for the state, and pass it on. */
export async function poll() {
  try {
    const state = await get("state");
    if (live.state && state.run !== live.state.run) return location.reload();
    byId("offline").hidden = true;
    const before = live.state;
    live.state = state;
    for (const listener of live.listeners) queueMicrotask(() => listener(state, before));
  } catch (error) {
    const remedy = error.cause
      ? " If it has stopped, start it and open the address it prints."
      : "";
    byId("offline").textContent = `${error.message}${remedy} Every answer shown as saved is safe.`;
    byId("offline").hidden = false;
  }
}

byId("problem").lastElementChild.onclick = () => (byId("problem").hidden = true);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
