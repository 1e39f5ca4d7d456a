// Drives Netron's view. None of what this touches is a documented API; the browser tests fail when it moves.

import { BinaryStream } from "./base.js";
import { STYLE, asSvg, dress, idOfBlock } from "./netron-blocks.js";
import { buildPage, createHost } from "./netron-host.js";
import { createViewport } from "./netron-viewport.js";
import { View } from "./view.js";

function tintRule({ colour, dashes, fills, names }) {
  const nodes = `:is(${names.map((name) => `#${CSS.escape(`node-name-${name}`)}`).join()})`;
  const fill = `${nodes} > .node-item-type path { fill: ${colour}; } ${nodes} > .node-item-type text { fill: white; }`;
  const border = dashes === "none" ? "" : `stroke: ${colour}; stroke-width: 3px; stroke-dasharray: ${dashes};`;
  return `${fills ? fill : ""} ${nodes}:not(.select) > .node-border { ${border} }`;
}

const addStyle = (textContent) => document.head.appendChild(Object.assign(document.createElement("style"), { textContent }));

/** Starts Netron, and returns the handlers of the notebook's messages. */
export async function createViewer({ readFile, post, fail }) {
  const host = await createHost({ version: await buildPage(readFile), readFile, fail });
  const canvas = document.getElementById("target");
  const act = (action, target) => post({ type: "acted", action, target });
  const pick = (...selection) => act("select", selection);
  const ends = () => [...view.activeTarget.inputs, ...view.activeTarget.outputs];
  let looks;
  let legend = [];
  let clicked;
  let anchor; // the id of the block that is being folded or unfolded
  // The workbench has an inspector of its own, so a click opens no sidebar over the graph.
  const view = new (class extends View {
    render(target, signature) {
      if (target && !target.looks) dress(target, looks);
      return super.render(target, signature);
    }
    showNodeProperties(node) {
      const { block } = this.activeTarget.looks.boxes[node.name];
      block === undefined ? pick("node", node.name) : pick("block", block);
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
      highlight();
      if (end) pick("tensor", end.name);
    }
  })(host);
  await view.start();

  document.addEventListener("click", (event) => (clicked = event.target), true);
  canvas.addEventListener("click", ({ target }) => {
    const frame = target.closest(".cluster");
    if (frame) pick("block", frame.dataset.block);
  });
  canvas.addEventListener("dblclick", ({ target }) => {
    const block = target.closest("[data-block]");
    if (!block) return;
    anchor = block.id;
    act(block.matches(".cluster") ? "fold" : "unfold", block.dataset.block);
  });

  const viewport = createViewport(view, canvas);
  addStyle(STYLE);
  const tints = addStyle("");
  const darkRules = [...document.styleSheets]
    .flatMap((sheet) => [...sheet.cssRules])
    .filter((rule) => rule.conditionText?.includes("prefers-color-scheme: dark"));
  let selected = { boxes: [], jumps: 0 };
  let jumps = 0; // how many of the selection's jumps have been made
  let [wanted, drawn] = [0, 0]; // revisions
  let next = null;
  let drawing = false;

  /** Finds what stands for the selection: boxes, an input or output, an edge, or a weight's row in its readers. */
  function selectedParts() {
    const { nodes } = view.activeTarget;
    const byName = new Map(nodes.map((node) => [node.name, node]));
    const isSelected = (item) => item && item.name === selected.tensor;
    const holders = [...ends(), ...nodes.flatMap((node) => node.inputs)].filter(({ value }) => value.some(isSelected));
    const boxes = selected.boxes.map((name) => byName.get(name)).filter(Boolean);
    return [...boxes, ...holders, ...holders.flatMap(({ value }) => value.filter(isSelected))];
  }

  /** Marks the selection, and centres it if that was asked for. */
  function highlight() {
    if (!view.target || drawn < wanted) return;
    document.querySelector(".cluster.select")?.classList.remove("select");
    const frame = selected.frame && document.getElementById(idOfBlock(selected.frame));
    frame?.classList.add("select");
    const [first] = [...view.target.select(selectedParts()), frame].filter(Boolean);
    if (first && jumps < selected.jumps) viewport.centre(first);
    jumps = selected.jumps;
  }

  async function draw(message) {
    const before = view.target && viewport.note(anchor);
    looks = message.looks;
    await view.open({
      identifier: "model.onnx",
      stream: new BinaryStream(new Uint8Array(message.buffer)),
      require: host.require,
      asset: readFile,
      request: readFile,
      error: fail,
      fetch: (name) => Promise.reject(new Error(`${name} stays in the kernel.`)),
    });
    if (!view.target) return; // the person cancelled the layout
    const kept = before && viewport.restore(before);
    if (!kept || anchor === null) viewport.fit();
    else if (!viewport.contains(kept)) viewport.centre(kept);
    if (!kept) jumps = 0;
    anchor = undefined;
    drawn = message.revision;
    highlight();
    post({ type: "drawn", revision: drawn, nodes: view.activeTarget.nodes.length });
  }

  const waiting = [];
  const whenDrawn = (action) => () => (drawing ? waiting.push(action) : view.target && action());

  return {
    theme({ isDark }) {
      for (const rule of darkRules) rule.media.mediaText = isDark ? "all" : "not all";
      document.documentElement.style.colorScheme = isDark ? "dark" : "light";
      document.documentElement.classList.toggle("dark", isDark);
    },
    highlight({ selection, revision }) {
      [selected, wanted] = [selection, revision];
      if (!drawing) highlight();
    },
    tint({ groups }) {
      legend = groups.filter(({ fills }) => fills);
      tints.textContent = groups.map(tintRule).join("\n");
    },
    cover: viewport.cover,
    fit: whenDrawn(() => viewport.fit(0)),
    // The next drawing keeps this block in place. Without one, it is shown from its top.
    keep: ({ block }) => (anchor = block ? idOfBlock(block) : null),
    svg: whenDrawn(() => post({ type: "svg", text: asSvg(legend) })),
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
      for (const action of waiting.splice(0)) whenDrawn(action)();
    },
  };
}
