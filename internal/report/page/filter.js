"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const form = byId("filters");
  const keys = ["severity", "rule", "namespace", "writer"];
  const findings = [...document.querySelectorAll(".finding")];
  let texts;

  function filter() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = keys.map((key) => [key, byId(key).value]).filter(([, value]) => value);
    const active = words.length + chosen.length > 0;
    if (words.length) {
      texts ??= findings.map((f) => `${f.textContent} ${f.id} ${f.dataset.writer}`.toLowerCase());
    }
    let shown = 0;
    findings.forEach((f, i) => {
      const fits = chosen.every(([key, value]) => f.dataset[key] === value) && words.every((word) => texts[i].includes(word));
      if (f.hidden === fits) f.hidden = !fits;
      shown += fits;
    });
    for (const group of document.querySelectorAll(".chunk, #more")) {
      group.hidden = !group.querySelector(".finding:not([hidden])");
    }
    if (byId("more")) byId("more").open = active;
    const count = (n) => n.toLocaleString("en");
    byId("matches").textContent = active ? `Showing ${count(shown)} of ${count(findings.length)}.` : "";
    byId("clear").hidden = !active;
  }

  function clear() {
    for (const id of ["search", ...keys]) byId(id).value = "";
    filter();
  }

  // A link must reach its target even when a filter hides it or it is folded away.
  function reveal() {
    const target = location.hash && byId(location.hash.slice(1));
    if (!target) return;
    if (target.hidden) clear();
    const folded = target.closest("details");
    if (folded) folded.open = true;
    target.scrollIntoView();
  }

  if (form) {
    form.hidden = false;
    form.addEventListener("input", filter);
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("reset", () => {
      clear();
      byId("search").focus();
    });
    addEventListener("keydown", (event) => {
      if (event.key === "/" && !event.target.closest("input, select")) {
        event.preventDefault();
        byId("search").focus();
      }
    });
    // The browser may put the choices back after a reload.
    addEventListener("pageshow", () => {
      if (["search", ...keys].some((id) => byId(id).value)) filter();
    });
  }
  addEventListener("hashchange", reveal);
  reveal();

  let unfolded = [];
  addEventListener("beforeprint", () => {
    unfolded = [...document.querySelectorAll("details:not([open]):not(#more)")];
    for (const d of unfolded) d.open = true;
  });
  addEventListener("afterprint", () => {
    for (const d of unfolded) d.open = false;
  });

  // A tab left open, or a file opened weeks later, shows its age.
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
})();
