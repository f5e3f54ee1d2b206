// What the views share: the settings, sending and stopping, and the request as code.
import * as chat from "./chat.js";
import { askSite } from "./gateway.js";
import * as images from "./images.js";
import * as race from "./race.js";
import { embedding, rerank } from "./retrieval.js";

const part = (id) => document.getElementById(id);
const VIEWS = { chat, race, embedding, rerank };
// Each view's button, and the label and placeholder of the message box.
const WORDS = {
  chat: ["Send", "Message", "Write a message"],
  race: ["Race", "Message", "Write a message"],
  embedding: ["Embed", "Texts, one on each line", ""],
  rerank: ["Rerank", "Documents, one on each line", ""],
};
// All views are in the page, so that a switch loses nothing. Each has its own values of these fields.
const typed = {
  chat: { prompt: "", temperature: "", max_tokens: "512" },
  race: { prompt: race.EXAMPLES.code, temperature: "0", max_tokens: "128" },
  embedding: { prompt: part("playground").dataset.texts },
  rerank: { prompt: part("playground").dataset.texts },
};
let generationView = part("playground").dataset.view; // the other kinds have one view each
let viewName;
let view;
const models = JSON.parse(part("models").textContent);
const model = () => models[part("model").value];
const NUMBERS = ["max_tokens", "temperature", "top_p", "seed"];
const generates = () => model().kind === "generation";
let running = null;

function body() {
  if (!generates()) return { model: part("model").value, ...view.request() };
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
  part("prompt").required = !(view === chat && images.attached().length);
  if (hadFocus) part("prompt").focus({ preventScroll: true });
}

function showWhyNot() {
  say(view.whyNot(model()));
  showState();
}

function showModel() {
  showView(generates() ? generationView : model().kind);
  part("attach").hidden = !(view === chat && model().sees);
  if (!part("attach").hidden) part("prompt").placeholder = "Write a message, or paste an image";
  for (const name of ["temperature", "top_p"]) part(name).placeholder = model().defaults[name] ?? "Default";
  const address = new URL(location);
  address.search = new URLSearchParams({ ...(view === race && { view: "race" }), model: part("model").value });
  history.replaceState(null, "", address);
  showWhyNot();
}

function showView(name) {
  for (const id of Object.keys(typed[viewName] ?? {})) typed[viewName][id] = part(id).value;
  for (const id of Object.keys(typed[name])) {
    if (viewName || !part(id).value) part(id).value = typed[name][id]; // something may have been typed before this loaded
  }
  [viewName, view] = [name, VIEWS[name]];
  for (const each of document.querySelectorAll("[data-only]")) each.hidden = !each.dataset.only.split(" ").includes(name);
  for (const link of document.querySelectorAll("[data-shows]")) link.ariaCurrent = link.dataset.shows === name ? "true" : null;
  [part("send").textContent, part("prompt-label").textContent, part("prompt").placeholder] = WORDS[name];
  part("prompt-label").classList.toggle("unseen", generates());
  part("query").disabled = view !== rerank; // or the form would require it while it is hidden
}

const hasValidSettings = () => !generates() || part("settings").reportValidity();
const explain = (error) => (error instanceof TypeError ? "Cannot reach Draftline. Check your connection, and try again." : error.message);

part("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  const isBlank = part("prompt").required && !part("prompt").value.trim();
  if (running || view.whyNot(model()) || isBlank || !hasValidSettings()) return;
  running = new AbortController();
  say("");
  showState();
  try {
    await view.run(body(), running.signal, model());
  } catch (error) {
    const wasCut = running.signal.aborted && error.name === "AbortError";
    if (!wasCut) say(explain(error));
    else if (view !== race) say("Stopped before it answered. Its receipt, under Requests, says whether the prompt was charged.");
  }
  running = null;
  showState();
});

// The second click of a double one on Send would land on Stop.
part("stop").addEventListener("click", (event) => event.detail < 2 && running?.abort());
part("prompt").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (!generates() && !event.ctrlKey && !event.metaKey) return; // Enter starts the next text
  event.preventDefault();
  part("composer").requestSubmit();
});

part("as-code").addEventListener("click", async () => {
  if (!hasValidSettings()) return;
  const [call, files] = images.asFiles({ kind: model().kind, ...view.fields?.(), ...body() });
  part("files").replaceChildren(...files.flatMap((link) => [" ", link]));
  part("files").parentElement.hidden = !files.length;
  try {
    part("code").querySelector(".snippets").innerHTML = await (await askSite(part("playground").dataset.code, call)).text();
    part("code").showModal();
  } catch (error) {
    say(explain(error));
  }
});

async function attach(files) {
  if (!model().sees) return say(`${part("model").value} cannot see images.${Object.values(models).some(({ sees }) => sees) ? " Choose a model that can." : ""}`);
  if (view !== chat) return say("Only the chat takes images.");
  const refusals = [];
  for (const file of files) refusals.push(await images.add(file));
  say(refusals.filter(Boolean).join(" "));
}

document.addEventListener("paste", (event) => {
  const { files, types } = event.clipboardData;
  // An office program copies text together with a picture of it.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach([...files]);
});
// On the whole page, or a file that missed the box would replace the page and its conversation.
for (const name of ["dragover", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (name === "drop") attach([...event.dataTransfer.files]);
  });
}
part("attach").addEventListener("click", () => part("picker").click());
part("picker").addEventListener("change", ({ target }) => {
  attach([...target.files]);
  target.value = ""; // so that the same file can be chosen again
});
part("attached").addEventListener("change", showWhyNot);
part("clear").addEventListener("click", showWhyNot);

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
    generationView = link.dataset.shows;
    showModel();
  });
}
showModel();
