// A file of the model's code. Lines that lead to nodes are buttons.

function element(tag, className, textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function render({ model, el }) {
  const files = element("select", "wb-files");
  const [remark, caption] = [element("p", "wb-hint"), element("p", "wb-became")];
  const text = element("div", "wb-lines");
  files.ariaLabel = "File";
  files.onchange = () => model.send({ file: files.selectedIndex });
  text.onclick = ({ target }) => target.matches("button") && model.send({ line: Number(target.dataset.line) });

  function scrollTo(line) {
    const offset = line && line.offsetTop - text.scrollTop;
    if (line && (offset < 0 || offset > text.clientHeight - line.offsetHeight)) text.scrollTop = line.offsetTop - text.clientHeight / 3;
  }

  function mark() {
    for (const line of text.querySelectorAll("[aria-current]")) line.removeAttribute("aria-current");
    const lines = model.get("marked").map((number) => text.querySelector(`[data-line="${number}"]`)).filter(Boolean);
    for (const line of lines) line.ariaCurrent = "true";
    if (lines.length || !text.scrollTop) scrollTo(lines[0] ?? text.querySelector("button"));
  }

  function list() {
    const listing = model.get("listing");
    const active = new Set(listing.active);
    files.replaceChildren(...listing.files.map((name) => new Option(name)));
    files.selectedIndex = listing.file ?? -1;
    files.hidden = !listing.files.length;
    remark.textContent = listing.remark ?? "";
    text.replaceChildren();
    for (const [number, code] of listing.lines) {
      text.appendChild(element(active.has(number) ? "button" : "div", "wb-line", code)).dataset.line = number;
    }
    text.scrollTop = 0;
    mark();
  }

  const say = () => (caption.textContent = model.get("caption"));
  const reactions = Object.entries({ listing: list, marked: mark, caption: say });
  for (const [trait, react] of reactions) model.on(`change:${trait}`, react);
  const shown = new ResizeObserver(mark); // a hidden list can't be scrolled
  shown.observe(text);
  el.classList.add("wb-code-view");
  el.append(files, remark, text, caption);
  list();
  say();
  return () => {
    for (const [trait, react] of reactions) model.off(`change:${trait}`, react);
    shown.disconnect();
  };
}

export default { render };
