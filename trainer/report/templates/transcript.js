// One episode's text: unpacked from its chunk, and laid out turn by turn.

const pageRead = new Promise((resolve) => addEventListener("DOMContentLoaded", resolve));

async function loadTranscript(run, position) {
  const first = runs[run].chunkStarts.findLast((start) => start <= position);
  const id = `chunk-${run}-${first}`;
  // A chunk is whole once the parser has moved on to what follows it.
  if (!byId(id)?.nextSibling) await pageRead;
  const bytes = Uint8Array.from(atob(byId(id).textContent), (character) => character.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(text).json())[position - first];
}

const textView = (text) => element("pre", {}, text || muted("(empty)"));

function turnCard(turn, number, outcome, earlierCode, startWithCode) {
  const views = new Map();
  if (turn.code && earlierCode) views.set("Diff", () => diffView(earlierCode, turn.code));
  if (turn.code) views.set("Code", () => codeView(turn.code));
  views.set("Reply", () => textView(turn.replyParts.join(turn.code)));
  if (turn.reasoning) views.set("Thinking", () => textView(turn.reasoning));
  const body = element("div", { class: "view" });
  const tabs = [...views.keys()].map((name) => element("button", { click: () => show(name) }, name));
  function show(name) {
    body.replaceChildren(views.get(name)());
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
  }
  show(startWithCode && turn.code ? "Code" : tabs[0].textContent);
  const parts = Object.entries(turn.rewardParts).map(([name, score]) => `${name} ${formatReward(score)}`);
  const head = element(
    "div",
    { class: "turn-head" },
    element("h3", {}, `Turn ${number}`),
    element("span", { class: `badge ${outcome}` }, outcome),
    turn.speedup !== null && element("b", {}, formatSpeedup(turn.speedup)),
    element("span", {}, `reward ${formatReward(turn.reward)}`),
    parts.length > 1 && muted(`(${parts.join(", ")})`),
    turn.truncated && element("span", { class: "flag" }, "cut off"),
    turn.suspicious && element("span", { class: "flag" }, "suspicious"),
    element("span", { class: "tabs" }, tabs.length > 1 && tabs),
  );
  const feedback = turn.feedback && element("pre", { class: `feedback ${outcome}` }, turn.feedback);
  return element("section", { class: "card turn" }, head, body, feedback);
}

function transcriptCards(episode, transcript, chosenTurn) {
  const facts = [episode.step !== null && `step ${episode.step}`, episode.id && `episode ${episode.id}`];
  const prompt = element("details", {}, element("summary", {}, "Prompt"), textView(transcript.prompt));
  prompt.open = transcript.prompt.length < 1000;
  const head = element(
    "section",
    { class: "card" },
    element("h3", {}, episode.task || "(no task)"),
    element("p", {}, compared && [runKey(episode.run), " "], muted(facts.filter(Boolean).join(" · "))),
    transcript.prompt && prompt,
  );
  let earlierCode = "";
  const turns = transcript.turns.map((turn, at) => {
    const card = turnCard(turn, at + 1, episode.outcomes[at], earlierCode, at + 1 === chosenTurn);
    earlierCode = turn.code || earlierCode;
    return card;
  });
  const ending = (title, text) =>
    element("section", { class: "card" }, element("h3", {}, title), element("pre", { class: "feedback error" }, text));
  return [
    head,
    ...turns,
    transcript.outOfContext && ending("Ended early", "The model's window was full."),
    transcript.error !== null && ending("Error: not scored", transcript.error),
  ].filter(Boolean);
}
