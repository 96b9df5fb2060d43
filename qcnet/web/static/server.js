// Talking to qcnet, and telling the user how it went.

import { byId, fill } from "./dom.js";

const QUICK_POLLS = 50;
const QUICK_POLL_MS = 40;

// A reloaded tab keeps its name. A duplicate copies the storage, which holds none meanwhile.
const tab = sessionStorage.tab ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
delete sessionStorage.tab;
addEventListener("pageshow", () => delete sessionStorage.tab);
addEventListener("pagehide", () => (sessionStorage.tab = tab));

/**
 * The server's latest account of the study, and who wants to hear of changes to it.
 * `dropped` says that something failed to load, so that the view is to recover once it can.
 * @type {{ state: State, dropped: boolean, listeners: Set<Function> }}
 */
export const live = { state: null, dropped: false, listeners: new Set() };

const polls = { sent: 0, heard: 0 };
let quickPolls = 0;
let saves = Promise.resolve(null);
let unsaved = 0;
let complaints = 0;

class Unreachable extends Error {}

async function call(route, read, options) {
  const unreachable = () => {
    live.dropped = true;
    throw new Unreachable("qcnet is not answering.");
  };
  const response = await fetch(`api/${route}`, options).catch(unreachable);
  if (!response.ok) throw new Error(await response.text());
  return response[read]().catch(unreachable);
}

export const get = (route) => call(route, "json");
export const bytes = (route) => call(route, "arrayBuffer");
export const picture = async (route) => createImageBitmap(await call(route, "blob"));

export const saving = () => unsaved > 0;

export function post(route, body = {}) {
  const headers = {
    "Content-Type": "application/json",
    "Qcnet-Run": live.state.run,
    "Qcnet-Tab": tab,
    "Qcnet-Who": encodeURIComponent(localStorage.who ?? ""),
  };
  return call(route, "json", { method: "POST", headers, body: JSON.stringify(body) });
}

/**
 * Send a change, after any still on their way. Gives the reply, or null after showing a failure.
 * `confirmation` makes the words to show from the reply, which comes once the change is on disk.
 */
export function save(route, body, confirmation, failure = "Not saved.") {
  const seen = complaints;
  unsaved += 1;
  say("Saving…", "busy");
  saves = saves.then(async () => {
    try {
      const reply = await post(route, body);
      if (live.state.study.task === "tiles") followRefit();
      if (complaints === seen) dismiss(); // the user has read it, and tried again
      if (unsaved === 1) say(confirmation(reply), "saved");
      return reply;
    } catch (error) {
      say(failure, "failed");
      complain(new Error(`${failure} ${error.message}`));
      return null;
    } finally {
      unsaved -= 1;
    }
  });
  return saves;
}

/** Show an error until it is dismissed. A lost connection has its own banner, which ends with it. */
export function complain(error) {
  if (error instanceof Unreachable) return null;
  complaints += 1;
  byId("complaint").textContent = error.message;
  byId("problem").hidden = false;
  return null;
}

function dismiss() {
  byId("problem").hidden = true;
}

function say(words, kind) {
  fill(byId("status"), words).className = kind;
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
  const number = (polls.sent += 1);
  try {
    const state = await get("state");
    if (number < polls.heard) return; // a slow reply must not replace a newer one
    polls.heard = number;
    if (live.state && state.run !== live.state.run) return location.reload();
    byId("offline").hidden = true;
    const { state: before, dropped } = live;
    Object.assign(live, { state, dropped: false });
    for (const listener of live.listeners) queueMicrotask(() => listener(state, before, dropped));
  } catch (error) {
    const stopped = error instanceof Unreachable;
    const remedy = stopped ? " If it has stopped, start it and open the address it prints." : "";
    byId("offline").textContent = `${error.message}${remedy} Every answer shown as saved is safe.`;
    byId("offline").hidden = false;
  }
}

byId("dismiss").onclick = dismiss;
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
