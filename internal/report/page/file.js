// A report file searches itself, as Search in html_search.go does for the server's pages.
const findings = [...document.querySelectorAll(".finding")];
// promoted holds each finding that an exact name has moved to the top, with a marker of where it belongs.
let promoted = [];

function promote(exact) {
  for (const [finding, marker] of promoted) marker.replaceWith(finding);
  promoted = exact.map((finding) => [finding, finding.parentNode.insertBefore(new Comment(), finding)]);
  for (const finding of exact.reverse()) (finding.closest(".aside .rows") ?? byId("cards")).prepend(finding);
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = controls().map((c) => [c.name, c.value.trim().toLowerCase()]).filter(([key, value]) => key !== "q" && value);
  const active = words.length + chosen.length > 0;
  const shown = findings.filter((f) => {
    const fits = chosen.every(([key, value]) => f.dataset[key]?.toLowerCase().split("\n").includes(value)) &&
      words.every((word) => f.dataset.text.includes(word));
    if (f.hidden === fits) f.hidden = !fits;
    return fits;
  });
  promote(shown.filter((f) => words.includes(f.dataset.name)));
  for (const group of document.querySelectorAll(".chunk, #more, .aside")) {
    group.hidden = active && !group.querySelector(".finding:not([hidden])");
  }
  if (byId("more")) byId("more").open = active;
  const count = (n) => n.toLocaleString("en");
  byId("matches").textContent = active ? `${count(shown.length)} of ${count(findings.length)} match.` : "";
  byId("clear").hidden = !active;
}

function followLink() {
  const id = location.hash.slice(1);
  const target = id && byId(id);
  notify(id && !target ? `This report holds nothing with the ID ${id}.` : "");
  if (!target) return;
  if (target.closest("[hidden]")) {
    history.replaceState(null, "", location.pathname + location.hash);
    dispatchEvent(new PopStateEvent("popstate"));
  }
  reveal(target);
}

if (byId("filters")) {
  byId("filters").hidden = false;
  onSearch(filter);
  if (location.search) filter();
}
addEventListener("hashchange", followLink);
followLink();
