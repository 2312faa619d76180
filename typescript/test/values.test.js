import assert from "node:assert/strict";
import { test } from "node:test";
import { ResultUnavailable, registerClasses, tool, UnstableValue } from "tool-ledger";
import { ledgerFor, thrownBy, unfinished } from "./support.js";

class Money {
  constructor(cents) {
    this.cents = cents;
  }
}
registerClasses(Money);

const values = [
  ...[undefined, null, true, "", "é\u{1f600}\n", "\ud800", 0, -0, 0.1, 1e20, 2 ** 53, Number.NaN, 1 / 0, -1 / 0],
  ...[0n, -5n, 2n ** 200n, new Date(0), new Date(1234567), new Date(8.64e15), "[12345678901234567890,"],
  ...[new Set([3, "a", [1]]), new Map(), new Map([["a", 1]]), new Map([[{ a: 1 }, new Set([1n])]])],
  ...[
    Buffer.from("text"),
    Buffer.from([255, 0]),
    Uint8Array.of(239, 187, 191, 65),
    Float64Array.of(0.5),
    new ArrayBuffer(2),
  ],
  ...[{ a: undefined }, [undefined, null], { $py: "int", value: "1" }, { $raised: { message: "x", js_classes: [] } }],
  ...[
    JSON.parse('{"__proto__":{"a":1}}'),
    new URL("https://example.com/a?b"),
    /a\/b/gi,
    new Money(5n),
    new RangeError("far"),
  ],
];

test("values come back equal", async (t) => {
  const ledger = ledgerFor(t);
  let executed = 0;
  const give = tool("give", ({ index }) => {
    executed++;
    return values[index];
  });
  const all = () => Promise.all(values.map((_, index) => give({ index })));
  await unfinished(ledger, "job", all);
  assert.deepEqual(await ledger.run("job", all), values);
  assert.equal(executed, values.length);
});

test("equal arguments are one call, and others are not", async (t) => {
  const ledger = ledgerFor(t);
  let executed = 0;
  const send = tool("send", () => ++executed, { effect: "once" });
  const { signal } = new AbortController();
  await ledger.run("job", async () => {
    const alike = [
      [[{ a: 1, b: 2 }], [{ b: 2, a: 1, c: undefined }], [{ a: 1n, b: 2 }, { signal }], [{ a: 1, b: 2, signal }]],
      [[{ to: new Set(["x", "y"]) }], [{ to: new Set(["y", "x"]) }]],
      [[{ data: Buffer.from("x") }], [{ data: Uint8Array.of(120) }]],
      [[{ id: 2n ** 64n }]],
      [[{ id: 2n ** 64n + 1n }]],
      [["ana", "hello"]],
      [["ana", "bye"]],
      [[], [{}], [signal]],
    ];
    for (const [index, forms] of alike.entries()) {
      for (const args of forms) assert.equal(await send(...args), index + 1);
    }
  });
});

test("an argument with no stable form is refused before the tool runs, unless it is ignored", async (t) => {
  class Client {
    #secret = 1;
    read = () => this.#secret;
  }
  const circle = {};
  circle.self = circle;
  await ledgerFor(t).run("job", async () => {
    for (const client of [new Client(), () => {}, circle]) {
      const error = await thrownBy(tool("strict", assert.fail)({ client }));
      assert.ok(error instanceof UnstableValue);
      assert.match(error.message, /the argument `client` of strict/);
    }
    assert.equal(await tool("lax", () => 1, { ignoreFields: ["client"] })({ client: new Client() }), 1);
  });
});

test("a result that cannot be rebuilt is returned once, and never runs again", async (t) => {
  const ledger = ledgerFor(t);
  class Order {}
  const results = [new Order(), new Response("x")];
  let executed = 0;
  const make = tool("make", () => results[executed++]);
  await unfinished(ledger, "job", async () => assert.deepEqual([await make(0), await make(1)], results));
  await unfinished(ledger, "job", async () => {
    await assert.rejects(make(0), /registerClasses\(Order\)/);
    await assert.rejects(make(1), ResultUnavailable);
  });
  registerClasses(Order);
  await unfinished(ledger, "job", async () => assert.ok((await make(0)) instanceof Order));
  assert.equal(executed, 2);
});

test("a replayed error has its class, message, fields and cause", async (t) => {
  const ledger = ledgerFor(t);
  class BankError extends TypeError {}
  class Declined extends BankError {
    code = "no_funds";
    client = new (class Client {
      key = "sk-secret";
    })();
    get advice() {
      return `mend ${this.code}`;
    }
  }
  class Other extends Error {}
  const thrown = [
    new Declined("no", { cause: new RangeError("low") }),
    "a string",
    new DOMException("odd", "DataError"),
  ];
  const fail = tool("fail", (index) => Promise.reject(thrown[index]), { effect: "read" });
  const all = () => Promise.all(thrown.map((_, index) => thrownBy(fail(index))));
  await unfinished(ledger, "job", all);
  const [error, text, dom] = await ledger.run("job", all);
  assert.notEqual(error, thrown[0]);
  assert.deepEqual(
    [TypeError, BankError, Declined, Other, RangeError].map((kind) => error instanceof kind),
    [true, true, true, false, false],
  );
  assert.deepEqual([error.message, error.advice, error.cause], ["no", "mend no_funds", new RangeError("low")]);
  assert.deepEqual([text, dom instanceof DOMException, dom.name, dom.message], ["a string", true, "DataError", "odd"]);
  assert.doesNotMatch(JSON.stringify(await ledger.query({ reveal: true })), /sk-secret/);
});
