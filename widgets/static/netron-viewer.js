// Drives Netron's view. None of what this touches is a documented API; the browser tests fail when it moves.

import { BinaryStream } from "./base.js";
import { buildPage, createHost } from "./netron-host.js";
import { View } from "./view.js";

/** Notes the zoom, and where each node is on the screen, the most central one first. */
function noteViewport(view, canvas) {
  const places = [...document.querySelectorAll(".graph-node[id^=node-name-]")].map((element) => {
    const { x, y } = element.getBoundingClientRect();
    return { id: element.id, x, y, distance: Math.hypot(x - canvas.clientWidth / 2, y - canvas.clientHeight / 2) };
  });
  return { zoom: view.target.zoom, places: places.sort((a, b) => a.distance - b.distance) };
}

/** Puts the most central node that still exists back where it was, and tells whether there is one. */
function restoreViewport(view, canvas, { zoom, places }) {
  const anchor = places.find(({ id }) => document.getElementById(id));
  if (!anchor) return false;
  view.target.zoom = zoom;
  const { x, y } = document.getElementById(anchor.id).getBoundingClientRect();
  canvas.scrollBy({ left: x - anchor.x, top: y - anchor.y, behavior: "instant" });
  return true;
}

function isInView(element) {
  const { x, y, width, height } = element.getBoundingClientRect();
  const [across, down] = [x + width / 2, y + height / 2];
  return across > 0 && down > 0 && across < innerWidth && down < innerHeight;
}

function tintRule({ colour, dashes, names }) {
  const nodes = `:is(${names.map((name) => `#${CSS.escape(`node-name-${name}`)}`).join()})`;
  const border = dashes === "none" ? "" : `stroke: ${colour}; stroke-width: 3px; stroke-dasharray: ${dashes};`;
  return `${nodes} > .node-item-type path { fill: ${colour}; }
    ${nodes} > .node-item-type text { fill: white; }
    ${nodes}:not(.select) > .node-border { ${border} }`;
}

/** Starts Netron, and returns the handlers of the notebook's messages. */
export async function createViewer({ readFile, post, fail }) {
  const host = await createHost({ version: await buildPage(readFile), readFile, fail });
  const canvas = document.getElementById("target");
  const pick = (...selection) => post({ type: "picked", selection });
  const ends = () => [...view.activeTarget.inputs, ...view.activeTarget.outputs];
  let clicked;
  document.addEventListener("click", (event) => (clicked = event.target), true);
  // The workbench has an inspector of its own, so a click opens no sidebar over the graph.
  const view = new (class extends View {
    showNodeProperties(node) {
      if (node.name) pick("node", node.name);
    }
    showConnectionProperties(value) {
      pick("tensor", value.name);
    }
    showTensorProperties({ value: [value] }) {
      if (value?.name) pick("tensor", value.name);
    }
    // Netron doesn't say which input or output was clicked, but selecting each gives its element.
    showTargetProperties() {
      const end = ends().find((argument) => this.target.select([argument])[0]?.contains(clicked));
      highlight({ scroll: false });
      if (end) pick("tensor", end.name);
    }
  })(host);
  await view.start();

  const tints = document.head.appendChild(document.createElement("style"));
  const darkRules = [...document.styleSheets]
    .flatMap((sheet) => [...sheet.cssRules])
    .filter((rule) => rule.conditionText?.includes("prefers-color-scheme: dark"));
  let selected = [];
  let selectedIn = 0; // the revision that was current, or on its way, when the selection was made
  let next = null;
  let drawing = false;

  /** Finds what stands for the selection: a node, an input or output, an edge, or a weight's row in its readers. */
  function selectedParts() {
    const [kind, name] = selected;
    const { nodes } = view.activeTarget;
    if (kind !== "tensor") return nodes.filter((node) => node.name === name);
    const slots = [...ends(), ...nodes.flatMap((node) => node.inputs)];
    const holders = slots.filter(({ value }) => value.some((item) => item?.name === name));
    return [...holders, ...holders.flatMap(({ value }) => value.filter((item) => item?.name === name))];
  }

  function highlight({ scroll }) {
    if (!view.target) return;
    const elements = view.target.select(selectedParts());
    if (scroll && !elements.some(isInView)) view.target.scrollTo(elements.slice(0, 1), "instant");
  }

  async function draw({ buffer, revision }) {
    const viewport = view.target && noteViewport(view, canvas);
    await view.open({
      identifier: "model.onnx",
      stream: new BinaryStream(new Uint8Array(buffer)),
      require: host.require,
      asset: readFile,
      request: readFile,
      error: fail,
      fetch: (name) => Promise.reject(new Error(`${name} stays in the kernel.`)),
    });
    if (!view.target) return; // the person cancelled the layout
    const restored = viewport && restoreViewport(view, canvas, viewport);
    highlight({ scroll: !restored || revision <= selectedIn });
    post({ type: "drawn", revision, nodes: view.activeTarget.nodes.length });
  }

  return {
    theme({ isDark }) {
      for (const rule of darkRules) rule.media.mediaText = isDark ? "all" : "not all";
      document.documentElement.style.colorScheme = isDark ? "dark" : "light";
    },
    select({ selection, revision }) {
      selected = selection;
      selectedIn = revision;
      if (!drawing) highlight({ scroll: true });
    },
    tint({ groups }) {
      tints.textContent = groups.filter(({ names }) => names.length).map(tintRule).join("\n");
    },
    // Netron opens one model at a time. Of those that arrive meanwhile, only the latest is drawn.
    async graph(message) {
      next = message;
      if (drawing) return;
      drawing = true;
      while (next) {
        const current = next;
        next = null;
        await draw(current).catch(fail);
      }
      drawing = false;
    },
  };
}
