// JSON as text. JSON.parse would round long numbers, reorder members and drop repeated ones,
// so a recorded value is never parsed on its way to the screen or back.

/** The members of a reply that hold a recorded value. */
const RECORDED = new Set(['"args"', '"result"', '"error"', '"payload"', '"detail"']);
const DEEPEST_INDENT = 16;

const opens = (token) => token === "{" || token === "[";
const closes = (token) => token === "}" || token === "]";

function endOfToken(text, start) {
  let end = start + 1;
  if (text[start] === '"') {
    while (end < text.length && text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    return end + 1;
  }
  if ("{}[]:,".includes(text[start])) return end;
  while (end < text.length && !"{}[]:, \t\r\n".includes(text[end])) end++;
  return end;
}

/** Each token with its position. */
function* tokens(text) {
  for (let start = 0; start < text.length;) {
    if (" \t\r\n".includes(text[start])) {
      start++;
      continue;
    }
    const end = endOfToken(text, start);
    yield [text.slice(start, end), start];
    start = end;
  }
}

/** Parses a reply, in which each recorded value becomes its exact JSON text, or null. */
export function parseReply(text) {
  const pieces = [];
  let [copied, previous, start, depth, inValue] = [0, "", 0, 0, false];
  for (const [token, at] of tokens(text)) {
    if (inValue) {
      if (depth === 0) start = at;
      depth += opens(token) - closes(token);
      inValue = depth > 0;
      if (!inValue && token !== "null") {
        pieces.push(text.slice(copied, start), JSON.stringify(text.slice(start, at + token.length)));
        copied = at + token.length;
      }
    } else {
      inValue = token === ":" && RECORDED.has(previous);
    }
    previous = token;
  }
  return JSON.parse(pieces.join("") + text.slice(copied));
}

/** The JSON of `members`, and of `exact`, whose values are JSON text already. */
export function writeRequest(members, exact = {}) {
  const written = Object.entries(members).map(([name, value]) => [name, JSON.stringify(value)]);
  const present = [...written, ...Object.entries(exact)].filter(([, text]) => text !== undefined);
  return `{${present.map(([name, text]) => `${JSON.stringify(name)}:${text}`).join(",")}}`;
}

/** The value, indented, as a kind, a text, and the quoted names and the indexes that lead to it, which change as it goes on.
 * A string has its needless escapes undone. */
export function* laidOut(text) {
  const [open, steps] = [[], []];
  let previous = "";
  for (const [token] of tokens(text)) {
    if (closes(token)) [open, steps].forEach((stack) => stack.pop());
    if (token === "," && open.at(-1) === "[") steps[steps.length - 1]++;
    const startsLine = closes(token) ? !opens(previous) : opens(previous) || previous === ",";
    if (startsLine) yield ["plain", `\n${"  ".repeat(Math.min(open.length, DEEPEST_INDENT))}`];
    if (token[0] === '"') {
      const [isName, string] = [open.at(-1) === "{" && previous !== ":", JSON.stringify(JSON.parse(token))];
      if (isName) steps[steps.length - 1] = string;
      yield [isName ? "name" : "string", string, steps];
    } else {
      yield ["{}[]:,".includes(token) ? "plain" : "literal", token === ":" ? ": " : token, steps];
    }
    if (opens(token)) {
      open.push(token);
      steps.push(0);
    }
    previous = token;
  }
}

/** The value on one line, without its outer braces and the quotes of plain names. */
export function oneLine(text) {
  const pieces = Array.from(laidOut(text), ([kind, piece]) => {
    if (kind === "name") return piece.replace(/^"([\w.-]+)"$/, "$1");
    return piece === "," ? ", " : piece[0] === "\n" ? "" : piece;
  });
  return pieces.join("").replace(/^\{(.*)\}$/s, "$1");
}

/** What the service kept of a value that it cut, with the whole value's size; otherwise null. */
export function cutValue(text) {
  const match = text?.startsWith('"') && /… \[cut: (\d+) bytes in all\]$/.exec(JSON.parse(text));
  return match ? { start: match.input.slice(0, match.index), bytes: Number(match[1]) } : null;
}
