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

/** JupyterLab would take a letter for a command, such as x for cutting the cell. Only saving gets through. */
function keepKey(event) {
  if (!((event.ctrlKey || event.metaKey) && event.key === "s")) event.stopPropagation();
}

async function onKey(event, root, model) {
  const { key, target } = event;
  const isCommand = event.ctrlKey || event.metaKey;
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

function focusQuietly(element) {
  if (!element.hasAttribute("tabindex") && element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Keeps the focus in the widget: after a click on what takes none, and while a control is disabled or gone. */
function keepFocus(root, signal) {
  let last; // the control that had it
  let standIn; // what holds it meanwhile
  root.addEventListener("focusin", ({ target }) => target === standIn || (last = target), { signal });
  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, ({ target }) => target === last || target === standIn || (last = null), { signal });
  }
  const afterClick = ({ target }) => {
    const tab = target.closest(".lm-TabBar-tab");
    if (tab || !root.contains(document.activeElement)) focusQuietly(tab ?? root);
  };
  // The tab bar takes the end of a click before any element hears of it.
  const later = (event) => root.contains(event.target) && setTimeout(afterClick, 0, event);
  window.addEventListener("pointerup", later, { capture: true, signal });
  return () => {
    if (!last?.isConnected || !document.hasFocus() || ![document.body, standIn, last].includes(document.activeElement)) return;
    if (!last.disabled && isVisible(last)) return last.focus({ preventScroll: true });
    for (standIn = last.parentElement; standIn && !isVisible(standIn); ) standIn = standIn.parentElement;
    if (standIn) focusQuietly(standIn);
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
  root.addEventListener("keydown", (event) => onKey(event, root, model), { capture: true, signal });
  root.addEventListener("keydown", keepKey, { signal });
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
  watch(root, { subtree: true, childList: true, characterData: true, attributeFilter: ["disabled", "aria-selected", "style"] }, update);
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
