// The list beside "Turn by turn". The address's fragment names the open episode, so links and Back work.

const EPISODES_PER_PAGE = 50;
const NO_VALUE = Number.MAX_SAFE_INTEGER;

runs.forEach(({ episodes }, run) => episodes.forEach((episode, position) => Object.assign(episode, { run, position })));
const episodes = runs.flatMap((run) => run.episodes).sort((a, b) => a.step - b.step || a.position - b.position);
const scoredReward = (episode, sign) => (episode.status === "error" ? NO_VALUE : sign * episode.reward);
const ORDERS = {
  first: (list) => list,
  last: (list) => list.reverse(),
  highest: (list) => list.sort((a, b) => scoredReward(a, -1) - scoredReward(b, -1)),
  lowest: (list) => list.sort((a, b) => scoredReward(a, 1) - scoredReward(b, 1)),
  fastest: (list) => list.sort((a, b) => b.speedup - a.speedup),
};
let openEpisode = null;

function episodeRow(episode) {
  const dots = episode.outcomes.map((outcome) => element("i", { class: `dot ${outcome}`, title: outcome }));
  const link = element(
    "a",
    { href: episodeLink(episode.run, episode.position), "aria-current": episode === openEpisode },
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
  return element("li", {}, link);
}

const showEpisodes = pagedList(byId("episode-rows"), byId("episode-pager"), EPISODES_PER_PAGE, episodeRow);

function filterEpisodes() {
  const text = byId("episode-search").value.trim().toLowerCase();
  const [run, outcome] = [byId("episode-run").value, byId("episode-outcome").value];
  const matches = episodes.filter(
    (episode) =>
      (!run || episode.run === Number(run)) &&
      (!outcome || episode.status === outcome || episode.outcomes.includes(outcome)) &&
      (episode.task.toLowerCase().includes(text) || episode.id.toLowerCase().startsWith(text)),
  );
  showEpisodes(ORDERS[byId("episode-order").value](matches));
}

async function showEpisode(episode, turn) {
  openEpisode = episode;
  for (const link of byId("episode-rows").querySelectorAll("a")) {
    link.setAttribute("aria-current", link.hash === episodeLink(episode.run, episode.position));
  }
  const transcript = await loadTranscript(episode.run, episode.position);
  if (openEpisode === episode) byId("transcript").replaceChildren(...transcriptCards(episode, transcript, turn));
}

async function followFragment() {
  const [run, position, turn] = location.hash.match(/^#episode-(\d+)-(\d+)(?:-(\d+))?$/)?.slice(1).map(Number) ?? [];
  const episode = runs[run]?.episodes[position];
  if (!episode) return openEpisode ?? showEpisode(episodes[0]);
  await showEpisode(episode, turn);
  const stacked = matchMedia("(max-width: 860px)").matches;
  const chosen = turn > 1 && byId("transcript").querySelectorAll(".turn")[turn - 1];
  (chosen || byId(stacked ? "transcript" : "episodes")).scrollIntoView();
}

byId("episodes").querySelector(".controls").addEventListener("input", filterEpisodes);
addEventListener("hashchange", followFragment);
// A link to the fragment that is already in the address changes nothing, so no event comes.
byId("task-rows").addEventListener("click", ({ target }) => target.hash === location.hash && followFragment());
filterEpisodes();
followFragment();
