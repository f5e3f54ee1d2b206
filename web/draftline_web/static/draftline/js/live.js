// Keeps the balance, and the page's other live parts, current. One request at a time, and none from a hidden tab.
(() => {
  const POLL_MS = 500;
  const RETRY_MS = 2000;
  const poller = document.getElementById("live");
  const offline = document.getElementById("offline");
  const balance = () => document.getElementById("balance");
  let timer;
  let asking = false;
  let failures = 0;
  let shownBalance = balance().textContent;

  function poll() {
    clearTimeout(timer);
    if (document.hidden || asking) return;
    asking = true;
    htmx.trigger(poller, "poll");
  }

  poller.addEventListener("htmx:afterRequest", ({ detail }) => {
    asking = false;
    if (detail.xhr.getResponseHeader("hx-redirect")) return; // the session has ended, and htmx is leaving the page
    failures = detail.successful ? 0 : failures + 1;
    offline.hidden = failures < 2; // one lost answer is not worth a warning
    if (balance().textContent !== shownBalance) {
      shownBalance = balance().textContent;
      balance().classList.add("moved");
    }
    timer = setTimeout(poll, failures ? RETRY_MS : POLL_MS);
  });

  document.addEventListener("visibilitychange", poll);
  timer = setTimeout(poll, POLL_MS);
})();
