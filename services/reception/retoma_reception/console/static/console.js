// Live updates and keyboard short-cuts. Every page and action works without this file.

const INTERVAL = 2000;
const live = document.getElementById("live");

document.cookie = `retoma_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/console; max-age=31536000; samesite=lax`;

// A form that would do something else is another form: a click must never land on a different action.
function identity(node) {
  if (node.nodeName !== "FORM") return `${node.nodeName}#${node.id ?? ""}#${node.getAttribute?.("popovertarget") ?? ""}`;
  const fields = [...node.querySelectorAll("[type=hidden]")].map((field) => field.value);
  return JSON.stringify([node.getAttribute("action"), fields]);
}

// Changes `shown` to match `fresh`, keeping its nodes, and so their focus, typed text and scroll.
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  if (shown.matches("input, select, textarea, :popover-open")) return;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const unused = Map.groupBy(shown.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [unused.get(identity(node))?.shift(), node]);
  const inUse = (node) => node.contains(document.activeElement) || node.matches?.(":popover-open, :has(:popover-open)");
  const gone = new Set([...unused.values()].flat());
  for (const node of gone) {
    // What the operator is on stays, marked as out of date, until they leave it.
    if (inUse(node)) node.classList.add("gone");
    else node.remove();
  }
  let next = shown.firstChild;
  for (const [kept, node] of pairs) {
    while (gone.has(next)) next = next.nextSibling;
    if (kept && (kept === next || inUse(kept))) next = kept.nextSibling;
    else shown.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { "Retoma-Refresh": "1" }, signal: AbortSignal.timeout(30000) });
  if (reply.status >= 500) throw new Error(reply.statusText);
  // The session has ended, or this is the page of an outage that is over.
  if (reply.redirected || document.querySelector("[data-outage]")) return location.replace(reply.url);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const isSelecting = document.getElementById("main").contains(getSelection().anchorNode) && !getSelection().isCollapsed;
  if (live.dataset.state === "paused") return;
  // What has ceased to exist leaves the screen, but an error is not replaced by another: it may be a form's.
  if ((reply.ok || !document.querySelector("[data-error]")) && !isSelecting) morph(document.getElementById("main"), page.getElementById("main"));
  live.dataset.state = "live";
}

async function keepFresh() {
  let took = 0;
  for (;;) {
    // A page that is slow to make is asked for less often.
    await new Promise((resolve) => setTimeout(resolve, Math.min(Math.max(INTERVAL, 5 * took), 15000)));
    if (document.hidden || live?.dataset.state === "paused") continue;
    const began = performance.now();
    try {
      await refresh();
    } catch {
      if (live?.dataset.state === "live") live.dataset.state = "lost";
    }
    took = performance.now() - began;
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea, dialog")) return;
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("search").focus();
    document.getElementById("search").select();
  } else if (event.key === "j" || event.key === "k") {
    const rows = [...document.querySelectorAll("[data-row]")];
    const place = rows.findIndex((row) => row.closest("tr, li").contains(event.target));
    rows[Math.max(place + (event.key === "j" ? 1 : -1), 0)]?.focus();
  }
}

if (live) {
  live.hidden = false;
  live.addEventListener("click", () => (live.dataset.state = live.dataset.state === "paused" ? "live" : "paused"));
  document.addEventListener("keydown", onKey);
  // On a phone the tabs scroll sideways.
  const tab = document.querySelector(".tabs [aria-current]");
  tab?.parentElement.scrollTo({ left: tab.offsetLeft - 80 });
}
if (live || document.querySelector("[data-outage]")) keepFresh();
