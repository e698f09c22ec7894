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
function showAges() {
  for (const time of document.querySelectorAll("time")) {
    const minutes = Math.floor((Date.now() - Date.parse(time.dateTime)) / 60000);
    const [n, unit] = minutes < 120 ? [minutes, "minute"] : minutes < 2880 ? [minutes / 60, "hour"] : [minutes / 1440, "day"];
    if (minutes > 0) time.dataset.age = relative.format(-Math.floor(n), unit);
  }
}
showAges();
setInterval(showAges, 30000);
document.documentElement.classList.add("scripted");
