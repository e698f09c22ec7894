"use strict";
const byId = (id) => document.getElementById(id);
const controls = () => [...(byId("filters")?.elements ?? [])].filter((control) => control.name);

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

// The URL holds the search and the filters, and the form only shows them.
function fillForm() {
  const query = new URLSearchParams(location.search);
  for (const control of controls()) {
    const value = query.get(control.name) ?? "";
    if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value, value));
    if (control.value !== value) control.value = value;
  }
}

// onSearch calls apply whenever the search in the URL has changed.
function onSearch(apply) {
  let applied = location.search;
  // A word that is being typed makes one entry in the browser's history.
  let typingIn = null;
  function follow() {
    if (applied === location.search) return;
    applied = location.search;
    fillForm();
    apply();
  }
  function go(pairs, field) {
    const search = String(new URLSearchParams(pairs));
    if (search === location.search.slice(1)) return;
    history[field && field === typingIn ? "replaceState" : "pushState"](null, "", search ? `?${search}` : location.pathname);
    typingIn = field;
    follow();
  }
  addEventListener("input", ({ target }) => {
    if (target.form?.id !== "filters") return;
    go(controls().filter((control) => control.value).map((control) => [control.name, control.value]), target.options ? null : target);
  });
  addEventListener("submit", (event) => {
    if (event.target.id !== "filters") return;
    event.preventDefault();
    typingIn = null;
  });
  addEventListener("click", (event) => {
    if (event.target.id !== "clear") return;
    event.preventDefault();
    go([], null);
    byId("search").focus();
  });
  addEventListener("popstate", () => {
    typingIn = null;
    follow();
  });
  addEventListener("pageshow", fillForm);
  fillForm();
}

addEventListener("keydown", (event) => {
  if (event.key === "/" && byId("search") && !event.target.closest("input, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});

// A link must reach its target even when that is folded away.
function reveal(target) {
  const folded = target.closest("details");
  if (folded) folded.open = true;
  target.scrollIntoView();
}

let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details:not([open]):not(#more)")];
  for (const d of unfolded) d.open = true;
});
addEventListener("afterprint", () => {
  for (const d of unfolded) d.open = false;
});

// A page that is no longer updated, or a file that is opened weeks later, shows its age.
const relative = new Intl.RelativeTimeFormat("en");
function ageOf(date) {
  const minutes = Math.floor((Date.now() - date) / 60000);
  const [n, unit] = minutes < 120 ? [minutes, "minute"] : minutes < 2880 ? [minutes / 60, "hour"] : [minutes / 1440, "day"];
  return minutes > 0 ? relative.format(-Math.floor(n), unit) : "";
}

// localTime gives the reader's own time, in a form that the pages accept. It has a date only where that is not UTC's,
// and is empty for a reader in UTC.
function localTime(date) {
  const offset = -date.getTimezoneOffset();
  if (offset === 0) return "";
  const shifted = new Date(date.getTime() + offset * 60000).toISOString();
  const zone = (offset > 0 ? "+" : "-") + new Date(Math.abs(offset) * 60000).toISOString().slice(11, 16);
  const day = shifted.slice(0, 10);
  const clock = shifted.slice(11, 19) + zone;
  return date.toISOString().startsWith(day) ? clock : `${day} ${clock}`;
}

function showTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const aside = [localTime(date), time.classList.contains("aged") && ageOf(date)].filter(Boolean).join(", ");
    if (aside) time.dataset.aside = aside;
  }
}
showTimes(document);
setInterval(showTimes, 30000, document);
document.documentElement.classList.add("scripted");
