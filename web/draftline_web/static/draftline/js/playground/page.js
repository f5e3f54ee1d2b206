// What the chat and the race share: the settings, sending and stopping, and the request as code.
import * as chat from "./chat.js";
import { askSite } from "./gateway.js";
import * as race from "./race.js";

const part = (id) => document.getElementById(id);
const VIEWS = { chat, race };
// Both views are in the page, so that a switch loses nothing. Each has its own values of these fields.
const typed = {
  chat: { prompt: "", temperature: "", max_tokens: "512" },
  race: { prompt: race.EXAMPLES.code, temperature: "0", max_tokens: "128" },
};
let viewName;
let view;
const models = JSON.parse(part("models").textContent);
const model = () => models[part("model").value];
const NUMBERS = ["max_tokens", "temperature", "top_p", "seed"];
let running = null;

function body() {
  const system = part("system").value.trim() ? [{ role: "system", content: part("system").value }] : [];
  const given = NUMBERS.filter((name) => part(name).value !== "").map((name) => [name, Number(part(name).value)]);
  return { model: part("model").value, messages: [...system, ...view.messages()], ...Object.fromEntries(given) };
}

function say(trouble) {
  part("trouble").textContent = trouble;
  part("trouble").hidden = !trouble;
}

function showState() {
  const hadFocus = [part("send"), part("stop")].includes(document.activeElement);
  part("stop").hidden = !running;
  part("send").hidden = Boolean(running);
  part("send").disabled = Boolean(view.whyNot(model()));
  if (hadFocus) part("prompt").focus({ preventScroll: true });
}

function showModel() {
  for (const name of ["temperature", "top_p"]) part(name).placeholder = model().defaults[name] ?? "Default";
  const address = new URL(location);
  address.search = new URLSearchParams({ ...(view === race && { view: "race" }), model: part("model").value });
  history.replaceState(null, "", address);
  say(view.whyNot(model()));
  showState();
}

function showView(name) {
  for (const id of Object.keys(typed[name])) {
    if (viewName) typed[viewName][id] = part(id).value;
    if (viewName || !part(id).value) part(id).value = typed[name][id]; // something may have been typed before this loaded
  }
  [viewName, view] = [name, VIEWS[name]];
  for (const each of document.querySelectorAll("[data-only]")) each.hidden = each.dataset.only !== name;
  for (const link of document.querySelectorAll("[data-shows]")) link.ariaCurrent = link.dataset.shows === name ? "true" : null;
  part("send").textContent = view === race ? "Race" : "Send";
  showModel();
}

const explain = (error) => (error instanceof TypeError ? "Cannot reach Draftline. Check your connection, and try again." : error.message);

part("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running || view.whyNot(model()) || !part("prompt").value.trim() || !part("settings").reportValidity()) return;
  running = new AbortController();
  say("");
  showState();
  try {
    await view.run(body(), running.signal, model());
  } catch (error) {
    const wasCut = running.signal.aborted && error.name === "AbortError";
    if (!wasCut) say(explain(error));
    else if (view === chat) say("Stopped before it answered. Its receipt, under Requests, says whether the prompt was charged.");
  }
  running = null;
  showState();
});

// The second click of a double one on Send would land on Stop.
part("stop").addEventListener("click", (event) => event.detail < 2 && running?.abort());
part("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  part("composer").requestSubmit();
});

part("as-code").addEventListener("click", async () => {
  if (!part("settings").reportValidity()) return;
  try {
    part("code").querySelector(".snippets").innerHTML = await (await askSite(part("playground").dataset.code, { ...view.fields(), ...body() })).text();
    part("code").showModal();
  } catch (error) {
    say(explain(error));
  }
});

part("settings").addEventListener("submit", (event) => event.preventDefault());
part("model").addEventListener("change", showModel);
for (const button of document.querySelectorAll("[data-example]")) {
  button.addEventListener("click", () => {
    part("prompt").value = race.EXAMPLES[button.dataset.example];
    part("prompt").scrollTop = part("prompt").scrollHeight; // an edit's instruction comes last
  });
}
for (const link of document.querySelectorAll("[data-shows]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    showView(link.dataset.shows);
  });
}
showView(part("playground").dataset.view);
