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
const RUN_COLOURS = 8;
const flag = (text, title = text) => element("span", { class: "flag", title }, text);
const runKey = (run) => element("span", { class: `run-key run${run % RUN_COLOURS}` }, runs[run].name);
const formatCount = (number) => number.toLocaleString("en-US");
const formatReward = (reward) => String(Number(reward.toFixed(3)));
const formatSpeedup = (speedup) => `${speedup < 0.1 ? speedup.toPrecision(2) : speedup.toFixed(2)}x`;

// Gives a function that shows one page of a list, so that the list's length costs nothing.
// `field` is the part of the address that holds the page's number, from 1.
function pagedList(container, pager, pageSize, field, makeRow) {
  return function show(items) {
    const lastPage = Math.max(1, Math.ceil(items.length / pageSize));
    const page = Math.min(Math.max(parseInt(address(field)) || 1, 1), lastPage);
    const [start, end] = [(page - 1) * pageSize, Math.min(page * pageSize, items.length)];
    container.replaceChildren(...items.slice(start, end).map(makeRow));
    container.scrollTop = 0;
    const hadFocus = [...pager.children].indexOf(document.activeElement);
    const turnPage = (label, name, next) => {
      const button = element("button", { "aria-label": name, click: () => go({ [field]: next > 1 && next }) }, label);
      button.disabled = next < 1 || next > lastPage;
      return button;
    };
    const range = `${formatCount(start + 1)}–${formatCount(end)} of ${formatCount(items.length)}`;
    pager.replaceChildren(
      element("span", {}, items.length ? range : "Nothing matches"),
      turnPage("‹", "Previous page", page - 1),
      turnPage("›", "Next page", page + 1),
    );
    pager.children[hadFocus]?.focus();
  };
}
