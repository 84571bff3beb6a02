// The table of tasks, with each run's best result.

const TASKS_PER_PAGE = 15;
const hasKernels = tasks.some((task) => task.file);
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const COLUMNS = [
  {
    title: "Correct",
    value: (result) => (result.episodes ? result.correct / result.episodes : null),
    cell: (result) => (result.episodes ? `${result.correct} of ${result.episodes}` : muted("errors")),
  },
  {
    title: "Mean reward",
    value: (result) => result.reward,
    cell: (result) => result.reward !== null && result.reward.toFixed(2),
  },
  hasKernels && {
    title: "Best speedup",
    value: (result) => result.speedup ?? (result.turn && 0),
    cell: (result) => [
      result.suspicious && element("span", { class: "flag" }, "suspicious "),
      result.speedup === null
        ? muted(result.turn ? "not timed" : "–")
        : element("b", { class: result.speedup > 1 ? "better" : "" }, formatSpeedup(result.speedup)),
    ],
  },
].filter(Boolean);

async function downloadKernel(task, run) {
  const { best, turn } = task.results[run];
  const { code } = (await loadTranscript(run, best)).turns[turn - 1];
  const href = URL.createObjectURL(new Blob([code], { type: "text/x-python" }));
  element("a", { href, download: task.file }).click();
  URL.revokeObjectURL(href);
}

function resultCells(task, run) {
  const result = task.results[run];
  const actions = result && [
    element("a", { href: episodeLink(run, result.best, result.turn) }, "View"),
    result.turn && element("button", { title: task.file, click: () => downloadKernel(task, run) }, "Save .py"),
  ];
  const cells = COLUMNS.map((column) => element("td", {}, result && column.cell(result)));
  return [...cells, element("td", { class: "actions" }, actions)];
}

function taskRow(task) {
  const name = element("td", { title: task.task }, task.task || "(no task)");
  return element("tr", {}, name, runs.flatMap((_, run) => resultCells(task, run)));
}

const showTasks = pagedList(byId("task-rows"), byId("task-pager"), TASKS_PER_PAGE, taskRow);

function filterTasks() {
  const text = byId("task-search").value.trim().toLowerCase();
  showTasks(tasks.filter((task) => task.task.toLowerCase().includes(text)));
}

// `compare(a, b, sign)` orders two tasks, with a sign of 1 for ascending.
function sortingHeader(title, firstOrder, compare) {
  const header = element("th", {}, element("button", { click: sort }, title));
  function sort() {
    const again = header.getAttribute("aria-sort") === firstOrder;
    const order = again === (firstOrder === "ascending") ? "descending" : "ascending";
    for (const other of byId("task-head").querySelectorAll("th")) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    tasks.sort((a, b) => compare(a, b, order === "ascending" ? 1 : -1));
    filterTasks();
  }
  return header;
}

function columnHeader(column, run) {
  const value = (task) => task.results[run] && column.value(task.results[run]);
  // Tasks without a value go last in both orders.
  const compare = (a, b, sign) => (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b));
  return sortingHeader(column.title, "descending", compare);
}

function comparisonTally() {
  const changes = tasks
    .filter((task) => task.results.every((result) => result?.episodes))
    .map(({ results: [first, second] }) => Math.sign(second.reward - first.reward));
  const tally = (sign) => formatCount(changes.filter((change) => change === sign).length);
  const higher = tally(1);
  return `Mean reward in ${runs[1].name} is higher on ${higher} task${higher === "1" ? "" : "s"}, lower on ${tally(-1)} and the same on ${tally(0)}.`;
}

const runHeaders = runs.map((_, run) => COLUMNS.map((column) => columnHeader(column, run)));
if (compared) {
  const spans = runs.map((_, run) => element("th", { colspan: COLUMNS.length + 1, class: `run${run}` }, runKey(run)));
  byId("task-head").append(element("tr", {}, element("td", {}), spans));
  byId("task-tally").textContent = comparisonTally();
}
byId("task-head").append(
  element(
    "tr",
    {},
    sortingHeader("Task", "ascending", (a, b, sign) => sign * naturalOrder(a.task, b.task)),
    runHeaders.flatMap((headers) => [...headers, element("td", {})]),
  ),
);
byId("task-search").addEventListener("input", filterTasks);
runHeaders.at(-1).at(-1).firstChild.click();
