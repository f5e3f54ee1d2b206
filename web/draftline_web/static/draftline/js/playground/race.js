// One prompt and seed, with drafts and without. The gateway sends one conversation to one worker, so they run in turn.
import { stream } from "./gateway.js";
import { about, element } from "./text.js";

const PROMISES = {
  exact: "They should not: please tell us.",
  up_to_near_tie: "On this model that happens only where two tokens are so nearly tied that rounding decides.",
};
const PROPOSERS = { drafter: "Drafter", copy: "Copied", prediction: "Prediction", grammar: "Schema" };
export const EXAMPLES = {
  code: "Write a Python function that checks whether a number is prime.",
  edit: `\`\`\`python
def report(orders, tax_rate=0.2):
    """Return the number of paid orders, and their total with tax."""
    paid = [order for order in orders if order.status == "paid"]
    subtotal = sum(order.price * order.quantity for order in paid)
    total = round(subtotal * (1 + tax_rate), 2)
    return {"orders": len(paid), "total": total}
\`\`\`
Change tax_rate to 0.25, and give the whole code again.`,
};
const legend = document.getElementById("proposers");
const verdict = document.getElementById("verdict");
const [drafted, plain] = ["drafted", "plain"].map((id) => {
  const part = (selector) => document.getElementById(id).querySelector(selector);
  return { frame: document.getElementById(id), text: part("[data-text]"), speed: part("[data-speed]"), bar: part("progress"), facts: part("[data-about]") };
});

export const messages = () => [{ role: "user", content: document.getElementById("prompt").value }];
// For the request as code: the last race's seed, if none is typed.
let seed;
export const fields = () => ({ seed, speculation: { mode: "exact" } });
export const whyNot = (model) => model.why_no_race && `This model cannot be raced. ${model.why_no_race}`;

const marked = (proposer, text) => Object.assign(element("mark", proposer, text), { title: PROPOSERS[proposer] });

// A worker that does not name its proposers has only a drafter.
function showLegend({ completion_tokens: tokens, speculation }) {
  if (!speculation?.drafted) return;
  const parts = speculation.proposers ?? { drafter: speculation };
  const entries = Object.keys(PROPOSERS)
    .filter((name) => name in parts)
    .map((name) => [marked(name, PROPOSERS[name]), ` ${parts[name].accepted} kept of ${parts[name].drafted}`]);
  for (const entry of [...entries, [element("span", "", "Model"), ` ${tokens - speculation.accepted} of its own`]]) {
    legend.appendChild(element("li")).append(...entry);
  }
}

async function runIn(lane, body, signal) {
  lane.frame.scrollIntoView({ block: "nearest" }); // on a phone the lanes lie one above the other
  const end = await stream(body, signal, ({ reasoning, content = "", accepted_text: accepted = "", proposer = "drafter" }) => {
    lane.text.append(reasoning ?? "", accepted && marked(proposer, accepted), content.slice(accepted.length));
    lane.text.scrollTop = lane.text.scrollHeight;
  });
  const speed = end.usage.timing.tokens_per_second ?? 0;
  lane.speed.textContent = speed.toFixed(0);
  lane.facts.append(...about(end));
  signal.throwIfAborted();
  drafted.bar.max = plain.bar.max = Math.max(drafted.bar.max, speed);
  lane.bar.value = speed;
  return { speed, text: lane.text.textContent, usage: end.usage };
}

function compareTexts(first, second, model) {
  if (first.text === second.text) return "The texts are identical.";
  if (first.usage.stopped_by || second.usage.stopped_by) return "The texts differ, as credit or a budget ran out.";
  const promise = PROMISES[model.same_text] ?? "This model promises the same distribution, not the same text.";
  const others = [...second.text];
  const at = [...first.text, ""].findIndex((character, index) => character !== others[index]);
  return `The texts differ, from character ${at + 1}. ${promise}`;
}

function compareSpeeds(first, second) {
  if (!first.usage.speculation?.drafted) return "The worker drafted nothing, as it saw no gain in it for so short an answer or so full a batch.";
  const marks = drafted.text.querySelector("mark") ? " The marked text was drafted, and the model kept it." : "";
  return `With drafts it ran ${(first.speed / second.speed).toFixed(2)} times as fast.${marks}`;
}

export async function run(body, signal, model) {
  for (const lane of [drafted, plain]) {
    lane.text.textContent = lane.facts.textContent = "";
    lane.speed.textContent = "–";
    Object.assign(lane.bar, { value: 0, max: 1 });
  }
  legend.replaceChildren();
  seed = body.seed ?? crypto.getRandomValues(new Uint16Array(1))[0];
  try {
    verdict.textContent = "Running with drafts…";
    const first = await runIn(drafted, { ...body, seed, speculation: { mode: "exact", marks: true } }, signal);
    showLegend(first.usage);
    verdict.textContent = "Running without drafts…";
    const second = await runIn(plain, { ...body, seed, speculation: { mode: "off" } }, signal);
    verdict.replaceChildren(element("strong", "", compareTexts(first, second, model)), ` ${compareSpeeds(first, second)} The seed was ${seed}.`);
  } catch (error) {
    verdict.textContent = "The race did not finish.";
    throw error;
  } finally {
    verdict.scrollIntoView({ block: "nearest" });
  }
}
