// What ipywidgets leaves to the page: the keyboard, double clicks, the height of the header, and the theme.

const STATUSES = { "✓": "done", "✕": "failed", "?": "inconclusive", "↻": "out of date" };
const PRESSABLE = ".jupyter-widget-Collapse-header, .wb-data-table tbody tr, .wb-data-table thead th";

const isVisible = (element) => element.getClientRects().length > 0;

/** Resolves when the kernel has caught up, since ipywidgets holds back typed text while it is busy. */
function caughtUp(model) {
  return new Promise((resolve) => {
    const echo = Math.random();
    model.on("msg:custom", function hear(message) {
      if (message.echo !== echo) return;
      model.off("msg:custom", hear);
      resolve();
    });
    model.send({ echo });
  });
}

/** Finds the button that Enter in a field stands for: the nearest one that is marked for it. */
function buttonFor(field, root) {
  for (let around = field.parentElement; around && around !== root; around = around.parentElement) {
    const button = [...around.querySelectorAll(".wb-on-enter")].find(isVisible);
    if (button || around.matches(".wb-root")) return button;
  }
}

async function onKey(event, root, model) {
  const { key, target } = event;
  const isCommand = event.ctrlKey || event.metaKey;
  if (isCommand && key === "s") return;
  event.stopPropagation(); // or JupyterLab would take a letter for a command, such as x for cutting the cell
  if (event.isComposing) return;
  if (key === "ArrowDown" && target.closest(".wb-find")) {
    event.preventDefault();
    target.closest(".wb-explorer").querySelector(".widget-select select").focus();
  } else if ((key === "Enter" || key === " ") && target.matches(PRESSABLE)) {
    event.preventDefault();
    target.click();
  } else if (key === "Enter" && !event.repeat && target.matches(isCommand ? "input, textarea" : "input")) {
    if (target.closest(".wb-own-enter")) return;
    await caughtUp(model);
    buttonFor(target, root)?.click();
  }
}

/** Gives the keyboard what only the mouse could reach, and the tabs' marks their words. */
function annotate(root) {
  for (const element of root.querySelectorAll(`:is(${PRESSABLE}):not([tabindex="0"])`)) element.tabIndex = 0;
  for (const label of root.querySelectorAll(".lm-TabBar-tabLabel")) {
    const status = STATUSES[label.textContent.at(-1)] ?? "";
    if (label.dataset.status !== status) label.title = label.dataset.status = status;
  }
}

/** A control loses the focus while it is disabled. It gets it back, unless the person has moved on. */
function keepFocus(root, signal) {
  let last;
  root.addEventListener("focusin", ({ target }) => (last = target), { signal });
  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, ({ target }) => target === last || (last = null), { signal });
  }
  return () => {
    if (!last?.isConnected || last.disabled || !isVisible(last) || !document.hasFocus()) return;
    if (document.activeElement === document.body) last.focus({ preventScroll: true });
  };
}

/** Brings a result or an error into view, if it has appeared just past the edge, below the button that was pressed. */
function reveal(records) {
  for (const { target } of records) {
    const activity = target.matches?.(".wb-activity > .widget-html > *") && target.closest(".wb-activity");
    if (!activity || !target.hasChildNodes() || activity.closest(".wb-header")) continue;
    const { top, height } = activity.getBoundingClientRect();
    if (top > 0 && top < innerHeight + 80 && height < innerHeight / 2) activity.scrollIntoView({ block: "nearest" });
  }
}

/** A step begins at its top, also if the one before was scrolled. */
function followSteps(root) {
  let last;
  return () => {
    const tabs = [...root.querySelectorAll(".lm-TabBar-tab")];
    const current = tabs.findIndex((tab) => tab.matches(".lm-mod-current"));
    const header = root.querySelector(".wb-header");
    const isScrolled = header?.getBoundingClientRect().top > root.getBoundingClientRect().top + 2;
    if (current !== last && isScrolled && last !== undefined) root.scrollIntoView();
    last = current;
  };
}

function start(root, model, signal) {
  const stopLater = (observer) => signal.addEventListener("abort", () => observer.disconnect());
  const watch = (node, options, react) => {
    const observer = new MutationObserver(react);
    observer.observe(node, options);
    stopLater(observer);
  };
  root.addEventListener("keydown", (event) => onKey(event, root, model), { signal });
  // The second click of a pair would hit whatever the first one has put under the pointer.
  const dropRepeat = (event) => event.detail > 1 && event.target.closest(".widget-button") && event.stopPropagation();
  root.addEventListener("click", dropRepeat, { capture: true, signal });
  const complete = ({ target }) => target.list && model.send({ complete: target.labels[0]?.textContent });
  root.addEventListener("focusin", complete, { signal });

  const header = new ResizeObserver(([{ target }]) => root.style.setProperty("--wb-header-height", `${target.offsetHeight}px`));
  stopLater(header);
  const restoreFocus = keepFocus(root, signal);
  const scrollToStep = followSteps(root);
  const update = (records) => {
    root.querySelectorAll(".wb-header").forEach((element) => header.observe(element));
    annotate(root);
    restoreFocus();
    scrollToStep();
    reveal(records);
  };
  watch(root, { subtree: true, childList: true, characterData: true, attributeFilter: ["disabled", "aria-selected"] }, update);
  update([]);

  const sendTheme = () => model.send({ dark: document.body.dataset.jpThemeLight === "false" });
  watch(document.body, { attributeFilter: ["data-jp-theme-light"] }, sendTheme);
  sendTheme();
}

function render({ model, el }) {
  const lifetime = new AbortController();
  const whenAttached = () => {
    if (lifetime.signal.aborted) return;
    const root = el.closest(".wb-root");
    if (!root?.isConnected) setTimeout(whenAttached, 50);
    else if (!root.parentElement.closest(".wb-root")) start(root, model, lifetime.signal);
  };
  whenAttached();
  return () => lifetime.abort();
}

export default { render };
