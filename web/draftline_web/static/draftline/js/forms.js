// What every form and menu does beyond plain HTML.
(() => {
  const DOUBLE_CLICK_MS = 1500;
  const sentAt = new WeakMap();

  document.addEventListener("submit", (event) => {
    const form = event.target;
    // The second of two quick sendings would replace the first one's answer with "already done".
    const repeated = event.timeStamp - (sentAt.get(form) ?? -Infinity) < DOUBLE_CLICK_MS;
    if (repeated || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
  });

  // htmx shows nothing of a request that failed.
  document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
    const warning = target.querySelector("[data-if-unsent]");
    if (warning) warning.hidden = Boolean(detail.successful);
  });

  const closeMenus = (except) => {
    for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(except)) menu.open = false;
  };
  document.addEventListener("click", (event) => closeMenus(event.target));
  document.addEventListener("keydown", (event) => event.key === "Escape" && closeMenus(null));
})();
