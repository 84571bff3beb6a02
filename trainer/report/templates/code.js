// Python source with the line numbers that feedback refers to, whole or as a diff.

const CONTEXT_LINES = 3;
const MAX_COLOURED_CHARS = 60_000;
const KEYWORDS =
  "and as assert break class continue def elif else except False finally for from if import in is lambda " +
  "None not or pass raise return True try while with yield";
const TOKENS = new RegExp(
  [
    /(?<comment>#.*)/,
    /(?<string>"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)/,
    /(?<decorator>@[\w.]+)/,
    /(?<number>\b\d[\w.]*)/,
    new RegExp(`(?<keyword>\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`),
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

const splitLines = (text) => text.split(/\r\n?|\n/);

// Gives each line as a list of nodes.
function colourLines(code) {
  const lines = [[]];
  const add = (text, kind) =>
    splitLines(text).forEach((part, number) => {
      if (number) lines.push([]);
      lines.at(-1).push(kind ? element("span", { class: kind }, part) : part);
    });
  let done = 0;
  for (const token of code.length <= MAX_COLOURED_CHARS ? code.matchAll(TOKENS) : []) {
    add(code.slice(done, token.index));
    add(token[0], Object.keys(token.groups).find((kind) => token.groups[kind]));
    done = token.index + token[0].length;
  }
  add(code.slice(done));
  return lines;
}

const codeLine = (kind, gutter, nodes) => element("div", { class: kind, "data-gutter": gutter }, nodes, "\n");

function codeView(code) {
  const rows = colourLines(code.trimEnd()).map((nodes, line) => codeLine("same", `${line + 1}  `, nodes));
  return element("pre", { class: "code" }, rows);
}

function diffView(before, after) {
  [before, after] = [before.trimEnd(), after.trimEnd()];
  if (before === after) return element("pre", { class: "muted" }, "The same code as before.");
  const changes = diffLines(splitLines(before), splitLines(after));
  const [old, fresh] = [colourLines(before), colourLines(after)];
  const nearChange = (at) =>
    changes.slice(Math.max(0, at - CONTEXT_LINES), at + CONTEXT_LINES + 1).some(({ kind }) => kind !== "same");
  const rows = changes.map(({ kind, line }, at) => {
    if (kind === "removed") return codeLine(kind, "−", old[line]);
    if (nearChange(at)) return codeLine(kind, `${line + 1} ${kind === "added" ? "+" : " "}`, fresh[line]);
    return (at === 0 || nearChange(at - 1)) && codeLine("skipped", "⋯  ", "unchanged lines");
  });
  return element("pre", { class: "code" }, rows);
}
