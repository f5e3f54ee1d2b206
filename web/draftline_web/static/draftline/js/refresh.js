// Keeps the parts of a page that are marked `data-refreshed` current, while somebody is looking.
(() => {
  const EVERY_MS = 2000;
  const UNATTENDED_MS = 10000; // once nobody has touched the page for a few minutes
  const ATTENTION_MS = 300000;
  let touchedAt = performance.now();
  let isPressing = false;

  async function refresh(parts) {
    // As htmx asks: about the organisation that is shown, and using up no notice that nobody would see.
    const headers = { "hx-request": "true", "x-organisation": document.body.dataset.organisation };
    const answer = await fetch(location.href, { headers });
    if (!answer.ok || answer.redirected) return; // the header's own poll says why
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    // Replacing a button between its press and its release would lose the click.
    if (isPressing || !getSelection().isCollapsed) return;
    const focused = document.activeElement;
    for (const part of parts) {
      const fresh = page.getElementById(part.id);
      if (!fresh || (part.contains(focused) && !focused.id)) continue;
      for (const { id } of part.querySelectorAll("details[id][open]")) page.getElementById(id)?.setAttribute("open", "");
      part.replaceWith(fresh);
      htmx.trigger(fresh, "htmx:load", { elt: fresh });
    }
    if (!focused.isConnected) document.getElementById(focused.id)?.focus();
  }

  async function round() {
    const parts = document.querySelectorAll("[data-refreshed]");
    if (parts.length && !document.hidden) await refresh(parts).catch(() => {});
    setTimeout(round, performance.now() - touchedAt < ATTENTION_MS ? EVERY_MS : UNATTENDED_MS);
  }

  for (const kind of ["pointermove", "keydown"]) addEventListener(kind, () => (touchedAt = performance.now()));
  for (const kind of ["pointerdown", "pointerup", "pointercancel"]) addEventListener(kind, () => (isPressing = kind === "pointerdown"));
  setTimeout(round, EVERY_MS);
})();
