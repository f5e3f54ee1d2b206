// Keeps the count and the sum of a form's ticked grants in step with its boxes.
(() => {
  const form = document.getElementById("preview");
  const show = () => {
    const ticked = [...form.querySelectorAll("[data-nanos]:checked")];
    const nanos = ticked.reduce((sum, box) => sum + BigInt(box.dataset.nanos), 0n);
    const fraction = String(nanos % 10n ** 9n).padStart(9, "0").replace(/0{1,7}$/, "");
    const usd = `$${(nanos / 10n ** 9n).toLocaleString("en-US")}.${fraction}`;
    form.querySelector("h2").textContent = `${ticked.length} grant${ticked.length === 1 ? "" : "s"}, with ${usd} left`;
  };
  form.addEventListener("change", show);
  addEventListener("pageshow", show); // a browser restores the boxes on going back
})();
