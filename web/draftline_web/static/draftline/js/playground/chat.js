// A conversation. It lives in this page only.
import { stream } from "./gateway.js";
import * as images from "./images.js";
import { about, element, showMarkdown } from "./text.js";

const log = document.getElementById("messages");
const invitation = document.getElementById("no-messages");
const prompt = document.getElementById("prompt");
let history = [];

function asking(text, attached) {
  const parts = attached.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return { role: "user", content: parts.length ? [...parts, ...(text.trim() ? [{ type: "text", text }] : [])] : text };
}

// With nothing typed or attached, it is the conversation up to its last question.
export function messages() {
  const attached = images.attached();
  return prompt.value.trim() || attached.length || !history.length ? [...history, asking(prompt.value, attached)] : history.slice(0, -1);
}

export function whyNot(model) {
  if (model.sees) return "";
  if (history.some(({ content }) => Array.isArray(content))) return "This model cannot see the conversation's images. Choose one that can, or clear the conversation.";
  return images.attached().length ? "This model cannot see images. Choose one that can, or remove them." : "";
}

export async function run(body, signal) {
  const [asked, attached] = [prompt.value, images.take()];
  const question = element("div", "question");
  if (attached.length) question.appendChild(element("div", "thumbnails")).append(...attached.map(images.thumbnail));
  question.append(asked);
  const [turn, thinking, thoughts, shown, facts] = [element("div", "answer"), element("details"), element("p"), element("div", "markdown"), element("p", "about")];
  thinking.append(element("summary", "", "Reasoning"), thoughts);
  thinking.hidden = invitation.hidden = true;
  turn.append(thinking, shown, facts);
  turn.ariaBusy = true; // or a screen reader would read it again at each token
  log.append(question, turn);
  log.scrollTop = log.scrollHeight;
  prompt.value = "";

  let [text, reasoning, frame] = ["", "", 0];
  const paint = () => {
    const isFollowing = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
    frame = cancelAnimationFrame(frame);
    showMarkdown(shown, text);
    thoughts.textContent = reasoning;
    thinking.hidden = !reasoning;
    if (isFollowing) log.scrollTop = log.scrollHeight;
  };
  try {
    const end = await stream(body, signal, (delta) => {
      text += delta.content ?? "";
      reasoning += delta.reasoning ?? "";
      frame ||= requestAnimationFrame(paint);
    });
    facts.append(...about(end));
  } catch (error) {
    facts.textContent = signal.aborted ? "Stopped." : "It broke off.";
    if (!text && !reasoning) {
      // Nothing came of it, so the question goes back to where it can be sent again.
      question.remove();
      turn.remove();
      prompt.value ||= asked;
      attached.forEach(images.attach);
      invitation.hidden = history.length > 0;
    }
    throw error;
  } finally {
    paint();
    turn.ariaBusy = false;
    if (turn.isConnected) history.push(asking(asked, attached), { role: "assistant", content: text });
  }
}

document.getElementById("clear").addEventListener("click", () => {
  document.getElementById("stop").click();
  history = [];
  invitation.hidden = false;
  log.replaceChildren(invitation);
});
