// The order of a timeline's rows: calls under their parents, the model's calls between them, and a heading for each turn.

/** Each call that has no parent here, followed by the calls that were made inside it. */
function families(rows) {
  const keys = new Set(rows.map((row) => row.call.idempotency_key));
  const children = Map.groupBy(rows, (row) => row.call.parent);
  const placed = new Set();
  const family = (row, depth) => {
    if (placed.has(row)) return [];
    placed.add(row);
    const inside = children.get(row.call.idempotency_key) ?? [];
    return [{ ...row, depth }, ...inside.flatMap((child) => family(child, depth + 1))];
  };
  // Calls that name each other as parents come last.
  const heads = [...rows.filter((row) => !keys.has(row.call.parent)), ...rows];
  return heads.map((row) => family(row, row.call.parent ? 1 : 0)).filter((members) => members.length);
}

/** Puts before each turn's rows one that sums up the model's calls among them. */
function withTurns(rows) {
  let heading;
  return rows.flatMap((row) => {
    const opens = !row.depth && row.run && row.run.opener !== heading?.turn;
    if (opens) heading = { turn: row.run.opener, calls: 0, input_tokens: 0, output_tokens: 0, cost: 0 };
    if (row.reply) {
      heading.calls++;
      heading.input_tokens += row.reply.usage?.input_tokens ?? 0;
      heading.output_tokens += row.reply.usage?.output_tokens ?? 0;
      heading.cost += row.reply.cost_usd ?? 0;
    }
    return opens ? [heading, row] : [row];
  });
}

/** Both lists are oldest first. A row has a `call`, a `reply` or a `turn`. */
export function inOrder(callRows, replyRows, hasTurns) {
  let next = 0;
  const repliesUpTo = (at) => {
    const first = next;
    while (replyRows[next]?.at <= at) next++;
    return replyRows.slice(first, next);
  };
  const rows = families(callRows).flatMap((family) => [...repliesUpTo(family[0].at), ...family]);
  rows.push(...repliesUpTo(Infinity));
  return hasTurns ? withTurns(rows) : rows;
}
