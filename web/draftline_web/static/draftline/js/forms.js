// What every form and menu does beyond plain HTML.
(() => {
  const DOUBLE_CLICK_MS = 1500;
  const sentAt = new WeakMap();

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if ("repeatable" in form.dataset || form.method === "get") return;
    // The second of two quick sendings would replace the first one's answer with "already done".
    const repeated = event.timeStamp - (sentAt.get(form) ?? -Infinity) < DOUBLE_CLICK_MS;
    if (repeated || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
    else sentAt.set(form, event.timeStamp);
  });

  // What a page sends is about the organisation that it shows, even if another tab has since chosen another.
  const { organisation } = document.body.dataset;
  document.addEventListener("htmx:configRequest", ({ detail }) => (detail.headers["x-organisation"] = organisation));
  document.addEventListener("formdata", ({ target: form, formData }) => {
    if (organisation && form.method === "post" && !("anyOrganisation" in form.dataset)) formData.set("_organisation", organisation);
    // A stored response's id ends in the secret that decrypts it. A search does not need that.
    if (form.method === "get" && formData.has("q")) formData.set("q", formData.get("q").replace(/((?:resp|msg|rs|fc|in)_[0-9a-f]{32})[a-z2-7]{24}/g, "$1"));
    if (!("filters" in form.dataset)) return;
    // An address holds only the filters that are in force.
    const hidesDays = formData.has("range") && formData.get("range") !== "custom";
    for (const [name, value] of [...formData]) if (!value || (hidesDays && ["start", "end"].includes(name))) formData.delete(name);
  });
  document.addEventListener("change", ({ target }) => target.matches("[data-filters] select") && target.form.requestSubmit());

  // The server would refuse a very large file before any form could say why.
  document.addEventListener("change", ({ target }) => {
    if (target.dataset.mostBytes) target.setCustomValidity(target.files[0]?.size > target.dataset.mostBytes ? "This file is too large." : "");
  });

  // On a phone the tabs scroll sideways.
  const tab = document.querySelector(".tabs [aria-current]");
  if (tab) tab.parentElement.scrollLeft = tab.offsetLeft - (tab.parentElement.clientWidth - tab.clientWidth) / 2;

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
