// A conversation. It lives in this page only.
import { stream } from "./gateway.js";
import { about, element, showMarkdown } from "./text.js";

const log = document.getElementById("messages");
const invitation = document.getElementById("no-messages");
const prompt = document.getElementById("prompt");
let history = [];

// With nothing typed, it is the conversation up to its last question.
export function messages() {
  return prompt.value.trim() || !history.length ? [...history, { role: "user", content: prompt.value }] : history.slice(0, -1);
}

export const fields = () => ({});
export const whyNot = () => "";

export async function run(body, signal) {
  const asked = prompt.value;
  const question = element("p", "question", asked);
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
      invitation.hidden = history.length > 0;
    }
    throw error;
  } finally {
    paint();
    turn.ariaBusy = false;
    if (turn.isConnected) history.push({ role: "user", content: asked }, { role: "assistant", content: text });
  }
}

document.getElementById("clear").addEventListener("click", () => {
  document.getElementById("stop").click();
  history = [];
  invitation.hidden = false;
  log.replaceChildren(invitation);
});
