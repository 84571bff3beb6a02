// The address's fragment holds what is on the screen, such as #episode=ID&outcome=error&page=2.
// Controls change the address, and the page is drawn from it, so links, Back and reload all work alike.

let fields = new URLSearchParams();
const address = (name) => fields.get(name) ?? "";
// An address can't hold half a surrogate pair, so names are compared in this form.
const wellFormed = (text) => text.toWellFormed();

// `changes` maps fields to new values. An empty one leaves the address.
function fragmentWith(changes) {
  const next = new URLSearchParams(fields);
  for (const [name, value] of Object.entries(changes)) value ? next.set(name, value) : next.delete(name);
  return `#${next}`;
}

const parts = [];
const linkChanges = new WeakMap();

// Has `draw` run whenever one of the named fields changes. "view" stands for view1, view2 and so on.
function drawFrom(names, draw) {
  const inputs = () => JSON.stringify([...fields].filter(([name]) => names.includes(name.replace(/\d+$/, ""))).sort());
  parts.push({ inputs, draw, drawn: null });
}

async function drawPage() {
  const drawing = [];
  for (const part of parts.filter(({ inputs, drawn }) => inputs() !== drawn)) {
    part.drawn = part.inputs();
    drawing.push(part.draw());
  }
  updateLinks();
  await Promise.all(drawing);
}

// So that a link which is copied, or opened in a new tab, has the filters too.
function updateLinks() {
  for (const link of document.links) if (linkChanges.has(link)) link.href = fragmentWith(linkChanges.get(link)());
}

function setAddress(changes, newEntry) {
  const fragment = fragmentWith(changes);
  // Safari throws if the history is changed too often, as quick typing can do. The page must still follow.
  try {
    rememberScrolling();
    if (newEntry && fragment !== location.hash) history.pushState(null, "", fragment);
    else history.replaceState(history.state, "", fragment);
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
  fields = new URLSearchParams(fragment.slice(1));
}

// Changes the address, as a step that Back undoes unless `newEntry` is false, and draws the page from it.
function go(changes, newEntry = true) {
  setAddress(changes, newEntry);
  return drawPage();
}

// Records a change that is already on the screen.
function noteInAddress(changes) {
  setAddress(changes, false);
  for (const part of parts) part.drawn = part.inputs();
  updateLinks();
}

// Makes `link` apply `changes()` to the address, and then scroll to the place that the field `at` names.
function bindLink(link, changes) {
  linkChanges.set(link, changes);
  link.href = "#";
  link.addEventListener("click", async (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    await go(changes());
    scrollToPlace();
  });
  return link;
}

const linkTo = (changes, ...children) => bindLink(element("a", {}, ...children), changes);

// Ties an input or a select to a field. A new value starts the list again from its first page.
function bindControl(id, field, pageField) {
  const control = byId(id);
  const isText = control.tagName === "INPUT";
  // One step of Back undoes all the typing in a box.
  const changed = () => go({ [field]: control.value, [pageField]: null }, !(isText && address(field)));
  control.addEventListener("input", changed);
  drawFrom([field], () => {
    if (control.value !== address(field)) control.value = address(field);
    if (control.selectedIndex < 0) control.selectedIndex = 0;
  });
}

function rememberScrolling() {
  history.replaceState({ page: scrollY, list: byId("episode-rows").scrollTop }, "");
}

function scrollToPlace() {
  const stacked = matchMedia("(max-width: 860px)").matches;
  const turn = address("at").match(/^turn(\d+)$/)?.[1];
  const episode = byId(stacked ? "transcript" : "episodes");
  if (turn) (byId("transcript").querySelectorAll(".turn")[turn - 1] ?? episode).scrollIntoView();
  else (address("at") === "episode" ? episode : address("at") && byId(address("at")))?.scrollIntoView?.();
}
