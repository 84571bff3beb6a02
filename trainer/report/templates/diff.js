// Line diffs, made only when a turn is shown.

const MAX_DIFF_CELLS = 4_000_000;

// Gives { kind: "same" | "added" | "removed", line }, where `line` counts from 0 in `before` if
// the line was removed, else in `after`. Past MAX_DIFF_CELLS, the changed span shows as replaced.
function diffLines(before, after) {
  let start = 0;
  let [beforeEnd, afterEnd] = [before.length, after.length];
  while (start < beforeEnd && start < afterEnd && before[start] === after[start]) start++;
  while (beforeEnd > start && afterEnd > start && before[beforeEnd - 1] === after[afterEnd - 1]) {
    beforeEnd--;
    afterEnd--;
  }
  const [old, fresh] = [before.slice(start, beforeEnd), after.slice(start, afterEnd)];
  const common = old.length * fresh.length <= MAX_DIFF_CELLS ? commonLengths(old, fresh) : null;
  const changes = Array.from({ length: start }, (_, line) => ({ kind: "same", line }));
  for (let i = 0, j = 0; i < old.length || j < fresh.length; ) {
    if (i < old.length && old[i] === fresh[j]) {
      i++;
      changes.push({ kind: "same", line: start + j++ });
    } else if (i < old.length && (j === fresh.length || !common || common(i + 1, j) >= common(i, j + 1))) {
      changes.push({ kind: "removed", line: start + i++ });
    } else {
      changes.push({ kind: "added", line: start + j++ });
    }
  }
  for (let line = afterEnd; line < after.length; line++) changes.push({ kind: "same", line });
  return changes;
}

// Gives the length of the longest common subsequence of old[i:] and fresh[j:], as a function of i and j.
function commonLengths(old, fresh) {
  const width = fresh.length + 1;
  const table = new Uint16Array((old.length + 1) * width);
  for (let i = old.length - 1; i >= 0; i--) {
    for (let j = fresh.length - 1; j >= 0; j--) {
      const cell = i * width + j;
      table[cell] =
        old[i] === fresh[j] ? table[cell + width + 1] + 1 : Math.max(table[cell + width], table[cell + 1]);
    }
  }
  return (i, j) => table[i * width + j];
}
