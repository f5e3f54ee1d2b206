// Copy buttons, and the end of a secret's one showing.
(() => {
  const CONFIRM_MS = 2000;

  async function copy(source) {
    try {
      await navigator.clipboard.writeText(source.textContent);
      return true;
    } catch {
      // Plain http has no clipboard API. If this fails too, the text stays selected for the keyboard.
      getSelection().selectAllChildren(source);
      return document.execCommand("copy");
    }
  }

  document.addEventListener("click", async (event) => {
    const button = event.target.closest("[data-copy]");
    if (!button) return;
    button.textContent = (await copy(document.getElementById(button.dataset.copy))) ? "Copied" : "Press Ctrl+C";
    setTimeout(() => (button.textContent = "Copy"), CONFIRM_MS);
  });

  // The Back button can bring a page out of memory, whatever its cache headers say.
  addEventListener("pagehide", () => document.querySelectorAll("[data-shown-once]").forEach((part) => part.remove()));
})();
