// Keeps the page current, and sends its buttons' requests. All HTML comes from the server.
"use strict";

const [main, search, outOfDate, message] = ["main", "[name=q]", "#out-of-date", "#message"].map((selector) =>
  document.querySelector(selector));
const root = document.body.dataset.root;
const timings = JSON.parse(document.body.dataset.timings); // in seconds; see Timings in page.py

const NO_ANSWER = "The server does not answer.";
const LOGGED_OUT = "Your login has ended.";

let refreshAddress = main.dataset.refresh;
let awaited = ""; // the part of a query that asks how the last Fetch now has ended
let refreshTimer, messageTimer, firstClicked;
let latestRefresh = 0; // the answer to any earlier one is dropped
const pressedButtons = new Set(); // those whose result is not on screen yet

const after = (seconds, work) => setTimeout(work, seconds * 1000);

function send(method, address, timeout) {
  // The origin is spelt out, because fetch refuses a relative address on a page opened as user:password@host.
  return fetch(location.origin + root + address, {
    method,
    headers: { "X-Requested-With": "feedkit-page" },
    redirect: "manual",
    signal: AbortSignal.timeout(timeout * 1000),
  });
}

// The app never redirects, so a redirect is a proxy's, to its login page.
const isRefused = (response) => [401, 403].includes(response.status) || response.type === "opaqueredirect";

// Refreshing

function refreshAfter(seconds) {
  clearTimeout(refreshTimer);
  latestRefresh++;
  refreshTimer = after(seconds, refresh);
}

async function refresh() {
  clearTimeout(refreshTimer);
  if (document.hidden) return;
  const number = ++latestRefresh;
  const started = performance.now();
  const warning = after(timings.warn_after, () => number === latestRefresh && showOutOfDate(NO_ANSWER));
  const { page, problem } = await fetchPage();
  clearTimeout(warning);
  if (number !== latestRefresh) return;
  showOutOfDate(problem);
  if (page) show(page);
  refreshAfter(pauseAfter(problem, (performance.now() - started) / 1000));
}

function pauseAfter(problem, secondsTaken) {
  if (problem === NO_ANSWER) return timings.shortest_pause;
  if (problem) return timings.longest_pause;
  // A server that is slow to render the page is asked less often.
  return Math.min(Math.max(5 * secondsTaken, timings.shortest_pause), timings.longest_pause);
}

// Returns the page, or else the reason why there is none.
async function fetchPage() {
  try {
    const response = await send("GET", refreshAddress + awaited, timings.refresh_timeout);
    if (isRefused(response)) return { problem: LOGGED_OUT };
    const isJson = response.headers.get("Content-Type") === "application/json";
    if (isJson) return { problem: (await response.json()).error_message ?? NO_ANSWER };
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return page.querySelector("body[data-timings] > main[data-refresh]") ? { page } : { problem: NO_ANSWER };
  } catch {
    return { problem: NO_ANSWER };
  }
}

function showOutOfDate(problem) {
  const label = outOfDate.querySelector("span");
  const text = problem ? `This page is out of date. ${problem}` : "";
  if (label.textContent !== text) label.textContent = text; // a screen reader would read it out again
  outOfDate.querySelector("button").hidden = problem !== LOGGED_OUT;
  outOfDate.hidden = !problem;
}

function show(page) {
  const aroundFocus = [];
  for (let one = document.activeElement; main.contains(one); one = one.parentElement) aroundFocus.push(one);
  // A row is as tall as its first text needs. It stays so, or the rows below it would move.
  const rows = [...main.querySelectorAll("#feeds tr[id]:not([style])")];
  for (const [row, box] of rows.map((row) => [row, row.getBoundingClientRect()])) row.style.height = `${box.height}px`;
  document.title = page.title;
  update(main, page.querySelector("main"));
  refreshAddress = main.dataset.refresh;
  if (main.dataset.outcome) showMessage(main.dataset.outcome, main.dataset.kind);
  if (main.dataset.outcome) awaited = "";
  if (aroundFocus.length && !aroundFocus[0].isConnected) {
    // The focused element has gone, so the focus goes to what is left around it, and the next Tab goes on from there.
    const nearest = aroundFocus.find((element) => element.isConnected);
    nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  }
}

// Makes `node` equal to `fresh`. What is unchanged stays untouched, and so keeps its focus, selection and scrolling.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.nodeValue = fresh.nodeValue;
  } else if (!fresh.hasAttribute("data-keep")) {
    updateAttributes(node, fresh);
    updateChildren(node, fresh);
  }
}

function updateAttributes(element, fresh) {
  for (const name of element.getAttributeNames()) {
    const isOurs = name === "style" || (name === "tabindex" && element === document.activeElement);
    if (!fresh.hasAttribute(name) && !isOurs) element.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

// A child with an id is matched by that, and any other by its position.
function updateChildren(element, fresh) {
  const unmatched = [...element.childNodes];
  for (const child of [...fresh.childNodes]) {
    const position = child.id ? unmatched.findIndex((one) => one.id === child.id) : 0;
    const match = unmatched[position];
    if (match?.nodeName === child.nodeName && match.id === child.id) {
      for (const passed of unmatched.splice(0, position)) passed.remove();
      update(unmatched.shift(), child);
    } else {
      element.insertBefore(child, unmatched[0] ?? null);
    }
  }
  for (const rest of unmatched) rest.remove();
}

document.addEventListener("visibilitychange", refresh);
outOfDate.querySelector("button").addEventListener("click", () => location.reload());
refreshAfter(timings.shortest_pause);

// Buttons

const isInside = ({ x, y }, box) => x >= box.left - 1 && x <= box.right && y >= box.top - 1 && y <= box.bottom;

main.addEventListener("click", async (event) => {
  // By the second click of a double-click, something else may be under the pointer.
  if (event.detail > 1 && (!firstClicked || isInside(event, firstClicked))) return event.preventDefault();
  firstClicked = event.target.getBoundingClientRect();
  const button = event.target.closest("button[data-action]");
  if (!button || button.hasAttribute("aria-disabled") || pressedButtons.has(button)) return;
  const { method, action, question, busy, done } = button.dataset;
  if (question && !confirm(question)) return;
  pressedButtons.add(button);
  showMessage(busy, "done");
  const answer = await act(method, action);
  showMessage(answer.message ?? answer.error_message ?? done, answer.error_message ? "error" : "done");
  if (answer.result === "started") awaited = `&awaited=${answer.download_id}:${encodeURIComponent(answer.feed_id)}`;
  await refresh();
  pressedButtons.delete(button);
});

// A key that is held down presses a button only once.
main.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());

async function act(method, address) {
  const unknown = { error_message: "The server did not answer, so this may or may not have been done." };
  try {
    const response = await send(method, address, timings.action_timeout);
    if (isRefused(response)) return { error_message: "Nothing was done: your login has ended, or does not allow this." };
    const answer = await response.json();
    return response.ok || answer.error_message ? answer : unknown;
  } catch {
    return unknown;
  }
}

function showMessage(text, kind = "") {
  clearTimeout(messageTimer);
  message.querySelector("span").textContent = text ?? "";
  message.className = kind;
  message.hidden = !text;
  if (text) messageTimer = after(timings.show_message, () => showMessage(""));
}

message.querySelector("button").addEventListener("click", () => showMessage(""));

// Searching

function showSearch(delay) {
  const current = new URLSearchParams(location.search);
  refreshAddress = `/?${new URLSearchParams({ q: search.value, state: current.get("state") ?? "" })}`;
  // A search from a feed's page leaves that page, so Back must return to it.
  history[current.has("feed") ? "pushState" : "replaceState"](null, "", new URL(root + refreshAddress, document.URL));
  refreshAfter(delay);
}

search.addEventListener("input", () => showSearch(timings.typing_pause));
search.form.addEventListener("submit", (event) => {
  event.preventDefault();
  showSearch(0);
});

addEventListener("popstate", () => {
  search.value = new URLSearchParams(location.search).get("q") ?? "";
  refreshAddress = `/?${location.search.slice(1)}`;
  refreshAfter(0);
});
