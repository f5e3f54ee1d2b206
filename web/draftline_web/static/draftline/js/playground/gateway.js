// Calls the gateway as any program would, with a token that lasts a few minutes.
const { token: tokenAddress, csrf, bodyBytes } = document.getElementById("playground").dataset;
let held = { token: "", until: 0 };

export async function askSite(address, body, signal) {
  const headers = { "x-csrftoken": csrf, "x-organisation": document.body.dataset.organisation, "content-type": "application/json" };
  const answer = await fetch(address, { method: "POST", headers, body: JSON.stringify(body), signal });
  if (!answer.ok || answer.redirected) throw new Error("Your session has changed. Reload the page, and sign in if it asks.");
  return answer;
}

async function token(signal) {
  if (Date.now() > held.until) {
    const { token, seconds } = await (await askSite(tokenAddress, {}, signal)).json();
    held = { token, until: Date.now() + seconds * 500 }; // half its life
  }
  return held.token;
}

export async function post(path, fields, signal) {
  const body = new Blob([JSON.stringify(fields)]);
  // The gateway would refuse it while it was still being sent, which a browser can report as a lost connection.
  if (body.size > bodyBytes) throw new Error(`This request is over ${bodyBytes / 2 ** 20} MiB. Remove some images or text, or clear the conversation.`);
  const answer = await fetch(path, {
    method: "POST",
    headers: { authorization: `Bearer ${await token(signal)}`, "content-type": "application/json" },
    body,
    credentials: "omit",
    signal,
  });
  if (!answer.ok) {
    if (answer.status === 401) held.until = 0;
    const refusal = await answer.json().catch(() => null);
    throw new Error(refusal?.error?.message ?? `The gateway answered ${answer.status}. Try again.`);
  }
  return answer;
}

// Gives each delta to `onDelta`. Returns the response's id, why it finished and its usage, even if it was stopped.
export async function stream(body, signal, onDelta) {
  const answer = await post("/v1/chat/completions", { ...body, stream: true }, signal);
  try {
    return await read(answer, onDelta);
  } catch (error) {
    if (!signal.aborted) throw error;
    return receiptOf(answer.headers.get("x-request-id"));
  }
}

// It is written a moment after the gateway has seen the connection close.
async function receiptOf(id) {
  for (let wait = 50; wait < 10000; wait *= 2) {
    await new Promise((done) => setTimeout(done, wait));
    const answer = await fetch(`/v1/generation?id=${id}`, { headers: { authorization: `Bearer ${await token()}` }, credentials: "omit" });
    if (answer.ok) return { id, usage: (await answer.json()).data, wasStopped: true };
  }
  throw new Error("It has no receipt yet.");
}

async function read(answer, onDelta) {
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  const end = {};
  for (let unread = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      const { id, error, choices: [choice] = [], usage } = JSON.parse(line.slice("data: ".length));
      if (error) throw new Error(error.message);
      if (choice) onDelta(choice.delta);
      if (usage) Object.assign(end, { id, usage, finishReason: choice?.finish_reason });
    }
  }
  if (!end.usage) throw new Error("The answer broke off. Its receipt, under Requests, says whether it was charged.");
  return end;
}
