// The table of tasks, with each run's best result.

const TASKS_PER_PAGE = 15;
const hasKernels = tasks.some((task) => task.file);
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

const COLUMNS = [
  {
    name: "correct",
    title: "Correct",
    value: (result) => (result.episodes ? result.correct / result.episodes : null),
    cell: (result) => (result.episodes ? `${result.correct} of ${result.episodes}` : muted("errors")),
  },
  {
    name: "reward",
    title: "Mean reward",
    value: (result) => result.reward,
    cell: (result) => result.reward !== null && result.reward.toFixed(2),
  },
  hasKernels && {
    name: "speedup",
    title: "Best speedup",
    value: (result) => result.speedup ?? (result.turn && 0),
    cell: (result) => [
      result.suspicious && flag("suspicious "),
      result.fromError && flag("episode had an error ", "The kernel was judged, but no figure counts its episode."),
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

// Shown only on a narrow screen, where each run has a line of its own.
const runNameCell = (run) => compared && element("td", { class: "run-name" }, runKey(run));

function resultCells(task, run) {
  const result = task.results[run];
  const actions = result && [
    episodeLink(runs[run].episodes[result.best], result.turn, "View"),
    result.turn && element("button", { title: task.file, click: () => downloadKernel(task, run) }, "Save .py"),
  ];
  const cells = COLUMNS.map((column, at) => element("td", {}, result ? column.cell(result) : !at && muted("not played")));
  return [runNameCell(run), ...cells, element("td", { class: "actions" }, actions)];
}

function taskRow(task) {
  const name = element("td", { title: task.task }, task.task || "(no task)");
  return element("tr", {}, name, runs.flatMap((_, run) => resultCells(task, run)));
}

// From what `sort` may hold in the address, such as "-reward.0", to its header and its comparison of two tasks.
const SORTS = new Map();

// `compare(a, b, sign)` orders two tasks, with a sign of 1 for ascending. `firstSort` is what a first click gives.
function sortingHeader(title, firstSort, compare) {
  const reversed = firstSort.startsWith("-") ? firstSort.slice(1) : `-${firstSort}`;
  const click = () => go({ sort: currentSort() === firstSort ? reversed : firstSort, taskPage: null });
  const header = element("th", {}, element("button", { click }, title));
  for (const sort of [firstSort, reversed]) SORTS.set(sort, { header, compare, sign: sort.startsWith("-") ? -1 : 1 });
  return header;
}

function columnHeader(column, run) {
  const value = (task) => task.results[run] && column.value(task.results[run]);
  // Tasks without a value go last in both orders.
  const compare = (a, b, sign) => (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b));
  return sortingHeader(column.title, `-${column.name}.${run}`, compare);
}

const currentSort = () => (SORTS.has(address("sort")) ? address("sort") : `-${COLUMNS.at(-1).name}.${runs.length - 1}`);

// How each later run did against the first, on the tasks that every run scored.
function comparisonTally() {
  const shared = tasks.filter((task) => task.results.every((result) => result?.episodes));
  const sentences = runs.slice(1).map(({ name }, at) => {
    const changes = shared.map(({ results }) => Math.sign(results[at + 1].reward - results[0].reward));
    const tally = (sign) => formatCount(changes.filter((change) => change === sign).length);
    const higher = tally(1);
    return `Mean reward in ${name} is higher on ${higher} task${higher === "1" ? "" : "s"}, lower on ${tally(-1)} and the same on ${tally(0)}.`;
  });
  return shared.length ? sentences.join(" ") : "";
}

if (compared) {
  const title = (run) => element("th", { colspan: COLUMNS.length + 1, class: `run${run % RUN_COLOURS}` }, runKey(run));
  byId("task-head").append(element("tr", { class: "run-titles" }, element("td", {}), [...runs.keys()].map(title)));
  byId("task-tally").textContent = comparisonTally();
}
byId("task-table").style.setProperty("--columns", COLUMNS.length);
byId("task-head").append(
  element(
    "tr",
    {},
    sortingHeader("Task", "task", (a, b, sign) => sign * naturalOrder(a.task, b.task)),
    runs.flatMap((_, run) => [runNameCell(run), ...COLUMNS.map((column) => columnHeader(column, run)), element("td", {})]),
  ),
);

const showTasks = pagedList(byId("task-rows"), byId("task-pager"), TASKS_PER_PAGE, "taskPage", taskRow);

bindControl("task-search", "task", "taskPage");
drawFrom(["task", "sort", "taskPage"], () => {
  const { header, compare, sign } = SORTS.get(currentSort());
  for (const other of byId("task-head").querySelectorAll("th")) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const text = address("task").trim().toLowerCase();
  showTasks(tasks.filter((task) => task.task.toLowerCase().includes(text)).sort((a, b) => compare(a, b, sign)));
});
