/** A button that copies its model's text. Browsers allow that only inside a click, so Python can't do it. */
export default {
  render({ model, el }) {
    const button = document.createElement("button");
    const label = "Copy as code";
    button.className = "jupyter-button widget-button";
    button.textContent = label;
    button.addEventListener("click", async () => {
      model.send({ event: "show" });
      // There is no clipboard on a page that is served without HTTPS from another machine.
      const copied = await navigator.clipboard?.writeText(model.get("text")).then(() => true, () => false);
      button.textContent = copied ? "Copied" : "Copy it from below";
      setTimeout(() => (button.textContent = label), 2500);
    });
    el.append(button);
  },
};
