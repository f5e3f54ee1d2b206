// The views for models that embed and that rerank. Each line of the message box is one text.
import { post } from "./gateway.js";
import { element, withReceipt } from "./text.js";

const NUMBERS_SHOWN = 4;
const MOST_COMPARED = 12; // the table of similarities grows as the square
const part = (id) => document.getElementById(id);
const texts = () => part("prompt").value.split("\n").filter((line) => line.trim());

// A cell is a text or an element. `classes` has one for each column, and the rest are numbers.
function table(caption, heads, rows, classes) {
  const made = element("table");
  const fill = (row, tag, cells) => cells.forEach((cell, at) => row.appendChild(element(tag, classes[at] ?? "number")).append(cell));
  made.createCaption().textContent = caption;
  fill(made.createTHead().insertRow(), "th", heads);
  const body = made.createTBody();
  for (const cells of rows) fill(body.insertRow(), "td", cells);
  const frame = Object.assign(element("div", "table-frame"), { tabIndex: 0 }); // it scrolls
  frame.append(made);
  return frame;
}

function cosine(first, second) {
  const dot = (a, b) => a.reduce((sum, value, at) => sum + value * b[at], 0);
  return dot(first, second) / (Math.sqrt(dot(first, first) * dot(second, second)) || 1);
}

function vectorTables({ data }, { input }) {
  const vectors = data.map((each) => each.embedding);
  const beginning = (vector) => vector.slice(0, NUMBERS_SHOWN).map((value) => value.toFixed(4)).join(", ") + (vector.length > NUMBERS_SHOWN ? ", …" : "");
  const rows = vectors.map((vector, at) => [at + 1, input[at], element("code", "", beginning(vector))]);
  const tables = [table(`Vectors of ${vectors[0].length.toLocaleString("en")} numbers`, ["No.", "Text", "Begins with"], rows, ["ordinal", "name", "vector"])];
  if (vectors.length === 1) return tables;
  const compared = vectors.slice(0, MOST_COMPARED);
  const similarities = compared.map((vector, at) => [at + 1, ...compared.map((other) => element("span", other === vector ? "muted" : "", cosine(vector, other).toFixed(3)))]);
  const caption = `Cosine similarities${vectors.length > MOST_COMPARED ? ` of the first ${MOST_COMPARED}` : ""}`;
  return [...tables, table(caption, ["No.", ...compared.map((_, at) => at + 1)], similarities, ["ordinal"])];
}

function rankingTables({ results }, { documents }) {
  const rows = results.map(({ index, relevance_score: score }, at) => [at + 1, documents[index], index + 1, score.toPrecision(4)]);
  return [table("The most relevant first", ["Rank", "Document", "Was", "Score"], rows, ["ordinal", "name"])];
}

function view(id, path, request, tables) {
  async function run(body, signal) {
    const answer = await (await post(path, body, signal)).json();
    const facts = element("p", "about");
    facts.append(...withReceipt([`${answer.usage.prompt_tokens.toLocaleString("en")} tokens`], answer));
    part(id).replaceChildren(...tables(answer, body), facts);
    facts.scrollIntoView({ block: "nearest" });
  }
  return { request, run, whyNot: () => "" };
}

export const embedding = view("vectors", "/v1/embeddings", () => ({ input: texts() }), vectorTables);
export const rerank = view("ranking", "/v1/rerank", () => ({ query: part("query").value, documents: texts() }), rankingTables);
