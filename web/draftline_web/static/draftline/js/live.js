// Keeps the balance, and the page's other live parts, current. It asks whether anything has changed, which costs the
// server next to nothing, and only then fetches the parts. One request at a time, and none from a hidden tab.
(() => {
  const POLL_MS = 400;
  const RETRY_MS = 2000;
  const PATIENCE_MS = 10000;
  const poller = document.getElementById("live");
  const offline = document.getElementById("offline");
  const balance = () => document.getElementById("balance");
  let timer;
  let asking = false;
  let failures = 0;
  let shownBalance = balance().textContent;

  async function poll() {
    clearTimeout(timer);
    if (document.hidden || asking) return;
    asking = true;
    const query = new URLSearchParams({ ticket: poller.dataset.ticket, seen: document.getElementById("seen").value });
    try {
      const answer = await fetch(`${poller.dataset.updates}?${query}`, { credentials: "omit", signal: AbortSignal.timeout(PATIENCE_MS) });
      if ((await answer.text()) === "changed") htmx.trigger(poller, "poll");
      else rest(answer.ok);
    } catch {
      rest(false);
    }
  }

  function rest(wasAnswered) {
    asking = false;
    failures = wasAnswered ? 0 : failures + 1;
    offline.hidden = failures < 2; // one lost answer is not worth a warning
    timer = setTimeout(poll, failures ? RETRY_MS : POLL_MS);
  }

  poller.addEventListener("htmx:afterRequest", ({ detail }) => {
    if (detail.xhr.getResponseHeader("hx-redirect")) return; // access has ended, and htmx is leaving the page
    poller.dataset.ticket = detail.xhr.getResponseHeader("x-ticket") ?? poller.dataset.ticket;
    if (balance().textContent !== shownBalance) {
      shownBalance = balance().textContent;
      balance().classList.add("moved");
    }
    rest(detail.successful);
  });

  document.addEventListener("visibilitychange", () => {
    poller.dataset.ticket = ""; // they may have signed out in another tab
    poll();
  });
  timer = setTimeout(poll, POLL_MS);
})();
