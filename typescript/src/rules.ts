/** What a tool declares about itself, as the policy rule that the ledger applies. */

import { encode, encodeOrThrow } from "./codec.js";
import { isPlainObject, type Members, snakeCased, stringify } from "./json.js";
import { type Probe, probes } from "./probes.js";

export type Effect = "read" | "idempotent" | "write" | "once";

/** What a tool's arguments are recorded as: its one object, or else `{ $args: […] }`. */
type Recorded<P extends unknown[]> = P extends [infer A extends object, { signal?: unknown }?] ? A : Members;

/** As in `ledger.toml`, except for the functions. */
export interface ToolOptions<P extends unknown[] = [Members], R = unknown> {
  effect?: Effect;
  keyFields?: readonly string[];
  ignoreFields?: readonly string[];
  secretFields?: readonly string[];
  require?: readonly string[];
  noEffect?: string | readonly string[];
  onInterrupt?: "rerun" | "fail" | "skip" | "hold";
  scope?: "turn" | "job" | "ledger";
  ttl?: string;
  /** True, conditions on the arguments, or a function of them. */
  approval?: boolean | Record<string, Members> | ((...args: P) => boolean);
  approvalTtl?: string;
  probe?: Probe<Recorded<P>, R>;
  settleS?: number;
  /** The call's identity, in place of its arguments. */
  key?: (...args: P) => string;
}

const OPTIONS: Record<keyof ToolOptions, true> = {
  effect: true,
  keyFields: true,
  ignoreFields: true,
  secretFields: true,
  require: true,
  noEffect: true,
  onInterrupt: true,
  scope: true,
  ttl: true,
  approval: true,
  approvalTtl: true,
  probe: true,
  settleS: true,
  key: true,
};

export class Rule {
  readonly tool: string;
  readonly options: ToolOptions<unknown[]>;
  readonly members: Members;
  readonly #beginMembers: string;

  constructor(tool: string, options: ToolOptions<unknown[]>) {
    const unknown = Object.keys(options).find((name) => !(name in OPTIONS));
    if (unknown)
      throw new TypeError(`tool ${tool} has no option \`${unknown}\`; it has ${Object.keys(OPTIONS).join(", ")}`);
    const { key, probe, approval, ...plain } = options;
    for (const [name, given] of Object.entries({ key, probe })) {
      if (given !== undefined && typeof given !== "function")
        throw new TypeError(`\`${name}\` of tool ${tool} must be a function`);
    }
    this.tool = tool;
    this.options = options;
    this.members = {
      ...snakeCased(plain),
      tool: tool.replace(/[*?[\]]/g, "[$&]"),
      probe: probe && `typescript:${tool}`,
      approval: typeof approval === "function" ? undefined : approval,
    };
    // An effect alone needs no rule, which the ledger would have to parse on every call.
    const isPlain = Object.keys(options).every((name) => name === "effect" || name === "key");
    this.#beginMembers = stringify(isPlain ? { tool, effect: options.effect } : { tool, rules: [this.members] }).slice(
      1,
      -1,
    );
  }

  /** The members that a begin of this tool has, as JSON without braces. */
  beginMembers(args: unknown[]): string {
    const { approval } = this.options;
    // Anything but a clear no, such as a promise, asks a person.
    if (typeof approval !== "function" || approval(...args) === false) return this.#beginMembers;
    return stringify({ tool: this.tool, rules: [{ ...this.members, approval: true }] }).slice(1, -1);
  }

  keyFor(args: unknown[]): string | undefined {
    if (!this.options.key) return undefined;
    const key = this.options.key(...args);
    if (typeof key !== "string" || !key)
      throw new TypeError(`\`key\` of tool ${this.tool} must return a string that is not empty`);
    return key;
  }

  /** An argument that cannot be encoded is an error, unless it is ignored. */
  argumentsJson(given: Members): string {
    try {
      return encode(given, "identity");
    } catch {
      const kept = Object.entries(given).filter(([name, value]) => {
        try {
          return encodeOrThrow(`the argument \`${name}\` of ${this.tool}`, value, "identity");
        } catch (error) {
          if (this.options.ignoreFields?.includes(name)) return false;
          throw error;
        }
      });
      return encode(Object.fromEntries(kept), "identity");
    }
  }
}

/** A function's arguments by name, and the abort signals that were among them or their members. */
export function splitArguments(args: unknown[]): { named: Members; signals: AbortSignal[] } {
  const signals: AbortSignal[] = [];
  const isSignal = (value: unknown) => value instanceof AbortSignal && signals.push(value);
  const rest = args.map((arg) => {
    if (isSignal(arg)) return undefined;
    if (!isPlainObject(arg) || !Object.values(arg).some((value) => value instanceof AbortSignal)) return arg;
    return Object.fromEntries(Object.entries(arg).filter(([, value]) => !isSignal(value)));
  });
  // Options that held only a signal leave no trace, so that the call is the same without one.
  const isEmpty = (arg: unknown) =>
    arg === undefined || (isPlainObject(arg) && Object.values(arg).every((value) => value === undefined));
  while (rest.length > 0 && isEmpty(rest.at(-1))) rest.pop();
  const named = rest.length === 0 ? {} : rest.length === 1 && isPlainObject(rest[0]) ? rest[0] : { $args: rest };
  return { named, signals };
}

const declared = new Map<string, Rule>();

export function declare(tool: string, options: ToolOptions<unknown[]>): Rule {
  const rule = new Rule(tool, options);
  declared.set(tool, rule);
  if (options.probe) probes.set(String(rule.members.probe), options.probe);
  return rule;
}

/** A start sends them all, since it decides cut-off calls before any tool is called. */
export function allRules(): Members[] {
  return Array.from(declared.values(), (rule) => rule.members);
}

/** A tool with none may be a wrapped one under another name, so it keeps the secrets of them all. */
export function ruleFor(tool: string): Rule {
  const rule = declared.get(tool);
  if (rule) return rule;
  const secretFields = [...declared.values()].flatMap((other) => other.options.secretFields ?? []);
  return new Rule(tool, secretFields.length > 0 ? { secretFields } : {});
}
