// The notebook's side of the Netron view: it owns a sandboxed iframe, and relays between that and the kernel.

// The frame can run the scripts that it is handed, and can reach nothing.
const POLICY =
  "default-src 'none'; script-src 'unsafe-inline' blob:; worker-src blob:; style-src 'unsafe-inline'; img-src data: blob:";

/** @param {DataView} bytes */
function gunzip(bytes) {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

/** Makes a function that asks the kernel for something, and resolves to its answer. */
function kernelChannel(model, signal) {
  const waiting = new Map();
  const receive = (message, buffers) => {
    waiting.get(message.id)?.({ ...message, data: buffers[0] });
    waiting.delete(message.id);
  };
  model.on("msg:custom", receive);
  signal.addEventListener("abort", () => model.off("msg:custom", receive));
  return (request) =>
    new Promise((resolve) => {
      const id = Math.random().toString(36); // other views of this widget hear the answer too
      waiting.set(id, resolve);
      model.send({ ...request, id });
    });
}

/** Netron's files, fetched once for the whole page. */
async function netronFiles(model, ask) {
  const cache = (globalThis.onnxWorkbenchNetron ??= {});
  return (cache[model.get("_version")] ??= await gunzip((await ask({ want: "bundle" })).data).json());
}

function button(textContent, onclick) {
  return Object.assign(document.createElement("button"), { textContent, onclick });
}

function download(text, name) {
  const href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  Object.assign(document.createElement("a"), { href, download: `${name.replace(/[^\w.-]+/g, "-")}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Measures how much of the frame's edges the cards beside it cover. */
function coveredEdges(el) {
  const widthOf = (side) => {
    const card = el.parentElement?.querySelector(`:scope > .wb-${side}`);
    return card && getComputedStyle(card).position === "absolute" ? card.offsetWidth : 0;
  };
  return { left: widthOf("left"), right: widthOf("right") };
}

function render({ model, el }) {
  const lifetime = new AbortController();
  const ask = kernelChannel(model, lifetime.signal);
  const frame = document.createElement("iframe");
  frame.title = "The graph, drawn by Netron";
  frame.sandbox = "allow-scripts";
  let port;
  let requested; // the revision that the frame has, or is about to get
  let started = false;

  const sendSelection = () =>
    port?.postMessage({ type: "highlight", selection: model.get("highlight"), revision: model.get("_revision") });
  const sendEdges = () => port?.postMessage({ type: "cover", ...coveredEdges(el) });
  const sendTheme = () => port?.postMessage({ type: "theme", isDark: document.body.dataset.jpThemeLight === "false" });
  const sendTints = () => port?.postMessage({ type: "tint", groups: model.get("tints") });

  const trail = Object.assign(document.createElement("nav"), { ariaLabel: "Open blocks" });
  function drawTrail() {
    const crumbs = model.get("trail").map(([name, label], depth) =>
      button(label, () => {
        port?.postMessage({ type: "keep", block: depth ? name : null });
        model.send({ action: "back_to", target: name });
      }),
    );
    trail.replaceChildren(...crumbs.flatMap((crumb) => ["›", crumb]).slice(1));
    trail.scrollLeft = trail.scrollWidth;
  }
  const fullScreen = button("Full screen", () =>
    document.fullscreenElement ? document.exitFullscreen() : el.closest(".wb-pair, .wb-explorer:not(.wb-pair *)").requestFullscreen(),
  );
  const relabel = () => (fullScreen.textContent = document.fullscreenElement ? "Leave full screen" : "Full screen");
  document.addEventListener("fullscreenchange", relabel, { signal: lifetime.signal });
  const bar = Object.assign(document.createElement("div"), { className: "wb-bar" });
  bar.append(
    trail,
    button("Fit", () => port?.postMessage({ type: "fit" })),
    button("Save SVG", () => port?.postMessage({ type: "svg" })),
    fullScreen,
  );

  // Netron measures text as it draws, so a hidden frame waits.
  async function draw() {
    if (!port || !frame.clientWidth || requested === model.get("_revision")) return;
    requested = model.get("_revision");
    const { data, revision, looks } = await ask({ want: "graph" });
    if (!data) return;
    const buffer = await new Blob([data]).arrayBuffer();
    port.postMessage({ type: "graph", buffer, revision, looks }, [buffer]);
  }

  const onFrameMessage = {
    async need({ name }) {
      const { data } = await ask({ want: "file", name });
      port.postMessage({ type: "file", name, text: data ? await gunzip(data).text() : null });
    },
    acted({ action, target }) {
      model.send({ action, target });
    },
    svg({ text }) {
      download(text, model.get("trail")[0][1]);
    },
    drawn({ revision, nodes }) {
      Object.assign(el.dataset, { drawn: revision, nodes });
    },
    failed({ message }) {
      model.send({ failure: message });
    },
  };

  async function start() {
    started = true;
    const files = await netronFiles(model, ask);
    // This fires again whenever the notebook moves the cell, which reloads the frame.
    frame.addEventListener("load", () => {
      const channel = new MessageChannel();
      port?.close();
      port = channel.port1;
      port.onmessage = ({ data }) => onFrameMessage[data.type](data);
      frame.contentWindow.postMessage(files, "*", [channel.port2]);
      requested = undefined;
      sendTheme();
      sendEdges();
      sendSelection();
      sendTints();
      draw();
    });
    frame.srcdoc = `<!DOCTYPE html><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="${POLICY}"><script>${files["netron-loader.js"]}</script>`;
  }

  const cards = new ResizeObserver(sendEdges);
  const visibility = new ResizeObserver(() => {
    for (const card of el.parentElement?.querySelectorAll(":scope > .wb-floating") ?? []) cards.observe(card);
    sendEdges();
    if (frame.clientWidth) started ? draw() : start();
    else if (String(requested) !== el.dataset.drawn) requested = undefined; // hidden halfway, so its measures are wrong
  });
  const theme = new MutationObserver(sendTheme);
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  visibility.observe(frame);
  const reactions = Object.entries({ _revision: draw, highlight: sendSelection, tints: sendTints, trail: drawTrail });
  for (const [trait, react] of reactions) model.on(`change:${trait}`, react);
  el.classList.add("wb-netron");
  el.append(bar, frame);
  drawTrail();

  return () => {
    for (const [trait, react] of reactions) model.off(`change:${trait}`, react);
    lifetime.abort();
    visibility.disconnect();
    cards.disconnect();
    theme.disconnect();
    port?.close();
  };
}

export default { render };
