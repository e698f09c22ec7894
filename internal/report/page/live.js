// A served page asks for itself again and again, and takes over what has changed. Unlike a stream, that holds no
// connection, of which a browser has only six for all its tabs.
const pause = () => (document.hidden ? 5000 : 750);
const patience = 7000;
let tag = '"none"';
let title = document.title;
let lastAnswer = new Date();
let timer;
let request;

// A line is being read if it is unfolded, holds the selection, or is on a screen that has scrolled into its list.
function isBeingRead(line, list) {
  const { top, bottom } = line.getBoundingClientRect();
  const isOnScreen = list.getBoundingClientRect().top < 0 && bottom > 0 && top < innerHeight;
  const isSelected = !getSelection().isCollapsed && getSelection().containsNode(line, true);
  return isOnScreen || isSelected || line.querySelector("details[open]") !== null;
}

// Newer lines push older ones off a page, and a deploy takes in lines that stood alone.
function wouldLoseWhatIsRead(list, fresh) {
  const pathOf = (line) => `${line.parentNode.closest("li")?.id}/${line.id}`;
  const kept = new Set([...fresh.querySelectorAll("li")].map(pathOf));
  return [...list.querySelectorAll("li")].some((line) => !kept.has(pathOf(line)) && isBeingRead(line, list));
}

// merge makes a node equal to a fresh one. What stays is not touched, so scroll, focus, selection and open details do too.
function merge(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.id === "events" && node.classList.toggle("held", wouldLoseWhatIsRead(node, fresh))) return;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const kindOf = (child) => `${child.nodeName}#${child.id ?? ""}`;
  const spare = new Map();
  for (const child of node.childNodes) {
    if (!spare.has(kindOf(child))) spare.set(kindOf(child), []);
    spare.get(kindOf(child)).push(child);
  }
  const children = [...fresh.childNodes].map((child) => {
    const kept = spare.get(kindOf(child))?.shift();
    if (kept) merge(kept, child);
    return kept ?? child;
  });
  for (const child of [...spare.values()].flat()) child.remove();
  // Moving an element would take its focus away, so text is moved round it.
  let place = node.firstChild;
  for (const child of children) {
    while (child.parentNode === node && child.nodeType === Node.ELEMENT_NODE && place.nodeType !== Node.ELEMENT_NODE) {
      place = place.nextSibling;
      place.previousSibling.remove();
    }
    if (child === place) place = place.nextSibling;
    else node.insertBefore(child, place);
  }
}

function update(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  // Another release has another script and style.
  if (fresh.getElementById("policy").content !== byId("policy").content) return location.reload();
  title = fresh.title;
  showTimes(fresh);
  merge(byId("page"), fresh.getElementById("page"));
  fillForm();
}

function showConnection(trouble) {
  document.documentElement.classList.toggle("lost", Boolean(trouble));
  document.title = trouble ? `Not live · ${title}` : title;
  const time = lastAnswer.toISOString().slice(0, 19).replace("T", " ");
  const text = trouble && `Not live: ${trouble}. This is the page as it was at ${time} UTC. Trying again…`;
  if (byId("notice").textContent !== text) notify(text);
}

// Asking on would only be refused again. Loading the page lets the browser ask for the new token.
function askToSignIn() {
  showConnection("the token has changed");
  notify("Not live: the auditor no longer takes this tab's token. ");
  const link = Object.assign(document.createElement("a"), { href: location.pathname + location.search, textContent: "Sign in again" });
  byId("notice").append(link);
}

async function poll() {
  clearTimeout(timer);
  request?.abort();
  const own = (request = new AbortController());
  const deadline = setTimeout(() => own.abort(), patience);
  let trouble = "";
  try {
    // The URL that the page was opened with may hold a password, which fetch refuses.
    const url = location.origin + location.pathname + location.search;
    const answer = await fetch(url, { headers: { "If-None-Match": tag }, signal: own.signal });
    const body = await answer.text();
    if (own !== request) return;
    if (answer.status === 401) return askToSignIn();
    if (answer.status === 200) {
      update(body);
      tag = answer.headers.get("ETag") ?? tag;
    } else if (answer.status !== 304) {
      trouble = answer.status === 503 ? "the auditor is starting or away" : `the auditor answers with the status ${answer.status}`;
    }
  } catch {
    trouble = "the auditor does not answer";
  } finally {
    clearTimeout(deadline);
  }
  if (own !== request) return;
  if (!trouble) lastAnswer = new Date();
  showConnection(trouble);
  timer = setTimeout(poll, pause());
}

function pollSoon() {
  clearTimeout(timer);
  timer = setTimeout(poll, 120);
}

function followLink() {
  const id = location.hash.slice(1);
  if (id && byId(id)) reveal(byId(id));
}

onSearch(pollSoon);
document.addEventListener("visibilitychange", pollSoon);
addEventListener("hashchange", followLink);
followLink();
timer = setTimeout(poll, pause());
