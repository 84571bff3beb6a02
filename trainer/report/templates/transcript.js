// One episode's text: unpacked from its chunk, and laid out turn by turn.

const COPIED_NOTE_MS = 2000;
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

// The clipboard API is missing on a page that is served over plain HTTP, and can be refused.
async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill, { once: true });
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return copied;
  }
}

function copyButton(code) {
  const button = element("button", { "aria-live": "polite", click: copy }, "Copy code");
  async function copy() {
    button.textContent = (await copyText(code)) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = "Copy code"), COPIED_NOTE_MS);
  }
  return button;
}

function kernelbenchOutcome({ correct, speedup }) {
  if (!correct) return "wrong";
  return speedup === null ? "correct" : formatSpeedup(speedup);
}

// `earlier` is the last turn before this one that had code, as { number, code }.
function turnCard(turn, number, outcome, earlier) {
  const views = new Map();
  if (turn.code && earlier) {
    const caption = element("p", { class: "muted" }, `Changes since turn ${earlier.number}`);
    views.set("Diff", () => element("div", {}, caption, diffView(earlier.code, turn.code)));
  }
  if (turn.code) views.set("Code", () => codeView(turn.code));
  views.set("Reply", () => textView(turn.replyParts.join(turn.code)));
  if (turn.reasoning) views.set("Thinking", () => textView(turn.reasoning));
  if (turn.toolCalls.length) views.set("Tool calls", () => textView(JSON.stringify(turn.toolCalls, null, 2)));
  const body = element("div", { class: "view" });
  const tabs = [...views.keys()].map((name) => element("button", { click: () => choose(name) }, name));
  function show(name) {
    body.replaceChildren(views.get(name)());
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
  }
  function choose(name) {
    show(name);
    noteInAddress({ [`view${number}`]: name !== tabs[0].textContent && name });
  }
  show(views.has(address(`view${number}`)) ? address(`view${number}`) : tabs[0].textContent);
  const { usage, finishReason, kernelbench } = turn;
  const parts = Object.entries(turn.rewardParts).map(([name, score]) => `${name} ${formatReward(score)}`);
  const head = element(
    "div",
    { class: "turn-head" },
    element("h3", {}, `Turn ${number}`),
    element("span", { class: `badge ${outcome}` }, outcome),
    turn.speedup !== null && element("b", {}, formatSpeedup(turn.speedup)),
    element("span", {}, `reward ${formatReward(turn.reward)}`),
    parts.length > 1 && muted(`(${parts.join(", ")})`),
    turn.truncated && flag("cut off"),
    turn.suspicious && flag("suspicious"),
    kernelbench && muted(`KernelBench: ${kernelbenchOutcome(kernelbench)}`),
    usage && muted(`${formatCount(usage.prompt_tokens)} tokens in, ${formatCount(usage.completion_tokens)} out`),
    finishReason && finishReason !== "stop" && muted(`finish_reason ${finishReason}`),
    element("span", { class: "tabs" }, tabs.length > 1 && tabs, turn.code && copyButton(turn.code)),
  );
  const feedback = turn.feedback && element("pre", { class: `feedback ${outcome}` }, turn.feedback);
  return element("section", { class: "card turn" }, head, body, feedback);
}

function transcriptCards(episode, transcript) {
  const facts = [episode.step !== null && `step ${episode.step}`, `episode ${episode.key}`];
  const prompt = element("details", {}, element("summary", {}, "Prompt"), textView(transcript.prompt));
  prompt.open = transcript.prompt.length < 1000;
  const head = element(
    "section",
    { class: "card" },
    element("h3", {}, episode.task || "(no task)"),
    element("p", {}, compared && [runKey(episode.run), " "], muted(facts.filter(Boolean).join(" · "))),
    transcript.system && element("details", {}, element("summary", {}, "System message"), textView(transcript.system)),
    transcript.prompt && prompt,
  );
  let earlier = null;
  const turns = transcript.turns.map((turn, at) => {
    const card = turnCard(turn, at + 1, episode.outcomes[at], earlier);
    if (turn.code) earlier = { number: at + 1, code: turn.code };
    return card;
  });
  const ending = (title, text) =>
    element("section", { class: "card" }, element("h3", {}, title), element("pre", { class: "feedback error" }, text));
  return [
    head,
    ...turns,
    transcript.outOfContext && ending("Ended early", "The conversation did not fit the model's window."),
    transcript.error !== null && ending("Error: not scored", transcript.error),
  ].filter(Boolean);
}
