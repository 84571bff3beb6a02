// Every node is made here, from strings as text nodes: nothing from a run is ever parsed as HTML.

const byId = (id) => document.getElementById(id);
const { runs, tasks } = JSON.parse(byId("index").textContent);
const compared = runs.length > 1;

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const muted = (text) => element("span", { class: "muted" }, text);
const runKey = (run) => element("span", { class: `run-key run${run}` }, runs[run].name);
const formatCount = (number) => number.toLocaleString("en-US");
const formatReward = (reward) => String(Number(reward.toFixed(3)));
const formatSpeedup = (speedup) => `${speedup < 0.1 ? speedup.toPrecision(2) : speedup.toFixed(2)}x`;
const episodeLink = (run, position, turn) => `#episode-${run}-${position}${turn ? `-${turn}` : ""}`;

// Gives a function that shows a list a page at a time, so that its length costs nothing.
function pagedList(container, pager, pageSize, makeRow) {
  return function show(items, start = 0) {
    const end = Math.min(start + pageSize, items.length);
    container.replaceChildren(...items.slice(start, end).map(makeRow));
    container.scrollTop = 0;
    const hadFocus = [...pager.children].indexOf(document.activeElement);
    const turnPage = (label, name, next, possible) => {
      const button = element("button", { "aria-label": name, click: () => show(items, next) }, label);
      button.disabled = !possible;
      return button;
    };
    const range = `${formatCount(start + 1)}–${formatCount(end)} of ${formatCount(items.length)}`;
    pager.replaceChildren(
      element("span", {}, items.length ? range : "Nothing matches"),
      turnPage("‹", "Previous page", start - pageSize, start > 0),
      turnPage("›", "Next page", end, end < items.length),
    );
    pager.children[hadFocus]?.focus();
  };
}
