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
    port?.postMessage({ type: "select", selection: model.get("selected"), revision: model.get("_revision") });
  const sendTheme = () => port?.postMessage({ type: "theme", isDark: document.body.dataset.jpThemeLight === "false" });
  const sendTints = () => port?.postMessage({ type: "tint", groups: model.get("_tints") });

  // Netron measures text as it draws, so a hidden frame waits.
  async function draw() {
    if (!port || !frame.clientWidth || requested === model.get("_revision")) return;
    requested = model.get("_revision");
    const { data, revision } = await ask({ want: "graph" });
    if (!data) return;
    const buffer = await new Blob([data]).arrayBuffer();
    port.postMessage({ type: "graph", buffer, revision }, [buffer]);
  }

  const onFrameMessage = {
    async need({ name }) {
      const { data } = await ask({ want: "file", name });
      port.postMessage({ type: "file", name, text: data ? await gunzip(data).text() : null });
    },
    picked({ selection }) {
      model.set("selected", selection);
      model.save_changes();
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
      sendSelection();
      sendTints();
      draw();
    });
    frame.srcdoc = `<!DOCTYPE html><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="${POLICY}"><script>${files["netron-loader.js"]}</script>`;
  }

  const visibility = new ResizeObserver(() => {
    if (frame.clientWidth) started ? draw() : start();
    else if (String(requested) !== el.dataset.drawn) requested = undefined; // hidden halfway, so its measures are wrong
  });
  const theme = new MutationObserver(sendTheme);
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  visibility.observe(frame);
  model.on("change:_revision", draw);
  model.on("change:selected", sendSelection);
  model.on("change:_tints", sendTints);
  el.classList.add("wb-netron");
  el.append(frame);

  return () => {
    model.off("change:_revision", draw);
    model.off("change:selected", sendSelection);
    model.off("change:_tints", sendTints);
    lifetime.abort();
    visibility.disconnect();
    theme.disconnect();
    port?.close();
  };
}

export default { render };
