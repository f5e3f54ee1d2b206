// What a model writes is never trusted: it becomes text, or Markdown with no HTML and no pictures.
const markdown = markdownit({ html: false }).disable("image");
// An aligned column would come with a style attribute, which the page's policy forbids.
for (const cell of ["th", "td"]) markdown.renderer.rules[`${cell}_open`] = () => `<${cell}>`;

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

let blocks = 0;

export function showMarkdown(target, text) {
  target.innerHTML = markdown.render(text);
  for (const link of target.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer nofollow" });
  for (const part of target.querySelectorAll("pre, table")) part.tabIndex = 0; // they scroll
  for (const code of target.querySelectorAll("pre > code")) {
    const button = element("button", "button small", "Copy");
    button.dataset.copy = code.id = `block-${++blocks}`;
    const frame = element("div", "block");
    const block = code.parentElement;
    block.replaceWith(frame);
    frame.append(block, button);
  }
}

// One line about a finished answer, which ends with a link to its receipt.
export function about({ id, usage, finishReason, wasStopped }) {
  const { timing, speculation } = usage;
  const cut = usage.stopped_by === "credit" ? ", cut short as credit or a budget ran out" : finishReason === "length" ? ", cut at the limit" : "";
  const facts = [
    wasStopped && "Stopped",
    `${usage.completion_tokens} tokens${cut}`,
    timing.tokens_per_second && `${timing.tokens_per_second.toFixed(0)} a second`,
    timing.first_token_ms && `first after ${timing.first_token_ms.toFixed(0)} ms`,
    speculation?.drafted && `acceptance length ${speculation.acceptance_length.toFixed(2)}`,
  ];
  return withReceipt(facts, { id, usage });
}

// Facts about a request, then its cost and the link.
export function withReceipt(facts, { id, usage }) {
  const cost = `$${usage.cost.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 9 })}`;
  const receipt = element("a", "", "Receipt");
  Object.assign(receipt, { href: `${document.getElementById("playground").dataset.receipts}${encodeURIComponent(id)}/`, target: "_blank" });
  return [`${[...facts.filter(Boolean), cost].join(" · ")} · `, receipt];
}
