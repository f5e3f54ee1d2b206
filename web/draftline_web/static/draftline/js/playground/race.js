// One prompt and seed, with the drafter and without. The gateway sends one conversation to one worker, so they run in turn.
import { stream } from "./gateway.js";
import { about, element } from "./text.js";

const PROMISES = {
  exact: "They should not: please tell us.",
  up_to_near_tie: "On this model that happens only where two tokens are so nearly tied that rounding decides.",
};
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

async function runIn(lane, body, signal) {
  lane.frame.scrollIntoView({ block: "nearest" }); // on a phone the lanes lie one above the other
  const end = await stream(body, signal, ({ reasoning, content = "", accepted_text: accepted = "" }) => {
    lane.text.append(reasoning ?? "", accepted && element("mark", "", accepted), content.slice(accepted.length));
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
  const marks = drafted.text.querySelector("mark") ? " The coloured text is what it guessed right." : "";
  return `With the drafter it ran ${(first.speed / second.speed).toFixed(2)} times as fast.${marks}`;
}

export async function run(body, signal, model) {
  for (const lane of [drafted, plain]) {
    lane.text.textContent = lane.facts.textContent = "";
    lane.speed.textContent = "–";
    Object.assign(lane.bar, { value: 0, max: 1 });
  }
  seed = body.seed ?? crypto.getRandomValues(new Uint16Array(1))[0];
  try {
    verdict.textContent = "Running with the drafter…";
    const first = await runIn(drafted, { ...body, seed, speculation: { mode: "exact", marks: true } }, signal);
    verdict.textContent = "Running without it…";
    const second = await runIn(plain, { ...body, seed, speculation: { mode: "off" } }, signal);
    verdict.replaceChildren(element("strong", "", compareTexts(first, second, model)), ` ${compareSpeeds(first, second)} The seed was ${seed}.`);
  } catch (error) {
    verdict.textContent = "The race did not finish.";
    throw error;
  } finally {
    verdict.scrollIntoView({ block: "nearest" });
  }
}
