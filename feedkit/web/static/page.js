"use strict";

const main = document.querySelector("main");
const notice = document.querySelector("#notice");
const search = document.querySelector("input[name=q]");
const STALE = "This page is out of date: the server does not answer, or the login has ended.";
let timer, latest = 0, pressing = false;

// With the origin spelt out, because fetch refuses a relative address on a page opened as user:password@host.
const ask = (path, options) => fetch(location.origin + path, { signal: AbortSignal.timeout(30000), ...options });

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest, started = performance.now();
  try {
    if (!document.hidden) {
      const response = await ask(location.pathname + location.search);
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
      // Replacing the page would swallow a click, or the text that somebody is copying.
      const busy = pressing || !getSelection().isCollapsed;
      if (fresh.innerHTML !== main.innerHTML && mine === latest && !busy) show(fresh);
      if (notice.textContent === STALE) notice.textContent = "";
    }
  } catch {
    notice.textContent = STALE;
  }
  // A large cache is asked less often.
  if (mine === latest) timer = setTimeout(refresh, Math.max(1000, 5 * (performance.now() - started)));
}

function show(fresh) {
  const controls = () => [...main.querySelectorAll("a, button")];
  const focused = controls().includes(document.activeElement) && document.activeElement.outerHTML;
  main.replaceChildren(...fresh.childNodes);
  controls().find((control) => control.outerHTML === focused)?.focus({ preventScroll: true });
}

main.addEventListener("pointerdown", () => (pressing = true));
for (const end of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(end, () => (pressing = false));

main.addEventListener("click", async ({ target }) => {
  if (!target.dataset.action) return;
  target.disabled = true;
  getSelection().removeAllRanges();
  try {
    const path = `${document.body.dataset.root}/feeds/-/${target.dataset.action}`;
    const response = await ask(path, { method: target.dataset.method });
    notice.textContent = response.ok ? "" : (await response.json()).error_message;
  } catch {
    notice.textContent = STALE;
  }
  refresh();
});

search.addEventListener("input", () => {
  history.replaceState(null, "", new URL(`?${new URLSearchParams({ q: search.value })}`, document.URL));
  clearTimeout(timer);
  latest++;
  timer = setTimeout(refresh, 200);
});

timer = setTimeout(refresh, 1000);
