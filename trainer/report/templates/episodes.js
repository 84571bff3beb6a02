// The list beside "Turn by turn". It and the open episode are drawn from the address.

const EPISODES_PER_PAGE = 50;
const NO_VALUE = Number.MAX_SAFE_INTEGER;

runs.forEach(({ episodes }, run) => episodes.forEach((episode, position) => Object.assign(episode, { run, position })));
const episodes = runs.flatMap((run) => run.episodes).sort((a, b) => a.step - b.step || a.position - b.position);
const episodesByKey = new Map(episodes.map((episode) => [wellFormed(episode.key), episode]));
const scoredReward = (episode, sign) => (episode.status === "error" ? NO_VALUE : sign * episode.reward);
const ORDERS = new Map([
  ["last", (list) => list.reverse()],
  ["highest", (list) => list.sort((a, b) => scoredReward(a, -1) - scoredReward(b, -1))],
  ["lowest", (list) => list.sort((a, b) => scoredReward(a, 1) - scoredReward(b, 1))],
  ["fastest", (list) => list.sort((a, b) => b.speedup - a.speedup)],
]);

// Opens the episode, at the code of `turn` if that is given. The filters stay as they are.
function episodeLink(episode, turn, ...children) {
  const opened = { episode: episode.key, at: turn > 1 ? `turn${turn}` : "episode" };
  if (turn) opened[`view${turn}`] = "Code";
  const openViews = () => [...fields.keys()].filter((name) => name.startsWith("view")).map((name) => [name, null]);
  return linkTo(() => ({ ...Object.fromEntries(openViews()), ...opened }), ...children);
}

function episodeRow(episode) {
  const dots = episode.outcomes.map((outcome) => element("i", { class: `dot ${outcome}`, title: outcome }));
  const link = episodeLink(
    episode,
    null,
    element("span", { title: episode.task }, episode.task || "(no task)"),
    element("span", {}, episode.speedup !== null && formatSpeedup(episode.speedup)),
    element(
      "span",
      { class: "muted" },
      dots,
      episode.step !== null && ` step ${episode.step}`,
      compared && [" ", runKey(episode.run)],
    ),
    muted(episode.status === "error" ? "error" : `reward ${formatReward(episode.reward)}`),
  );
  link.dataset.key = wellFormed(episode.key);
  return element("li", {}, link);
}

const showEpisodes = pagedList(byId("episode-rows"), byId("episode-pager"), EPISODES_PER_PAGE, "page", episodeRow);

function listEpisodes() {
  const text = address("find").trim().toLowerCase();
  const [run, outcome, order] = ["run", "outcome", "order"].map((name) => byId(`episode-${name}`).value);
  const matches = episodes.filter(
    (episode) =>
      (!run || wellFormed(runs[episode.run].name) === run) &&
      (!outcome || episode.status === outcome || episode.outcomes.includes(outcome)) &&
      (episode.task.toLowerCase().includes(text) || episode.key.toLowerCase().startsWith(text)),
  );
  showEpisodes(ORDERS.get(order)?.(matches) ?? matches);
}

function markOpenEpisode() {
  for (const link of byId("episode-rows").querySelectorAll("a")) {
    link.setAttribute("aria-current", link.dataset.key === address("episode"));
  }
}

// Showing some other episode in its place would mislead whoever followed the link.
function missingEpisode() {
  const why = "A resumed run plays an episode with an error again, under a new id. Choose one from the list.";
  return element("section", { class: "card" }, element("h3", {}, `This report has no episode ${address("episode")}`), muted(why));
}

let latestOpening = 0;

async function openEpisode() {
  const opening = ++latestOpening;
  const episode = episodesByKey.get(address("episode"));
  if (!episode) return byId("transcript").replaceChildren(missingEpisode());
  const transcript = await loadTranscript(episode.run, episode.position);
  if (opening === latestOpening) byId("transcript").replaceChildren(...transcriptCards(episode, transcript));
}

bindControl("episode-search", "find", "page");
for (const name of ["run", "outcome", "order"]) bindControl(`episode-${name}`, name, "page");
drawFrom(["find", "run", "outcome", "order", "page"], listEpisodes);
drawFrom(["find", "run", "outcome", "order", "page", "episode"], markOpenEpisode);
drawFrom(["episode", "view"], openEpisode);
