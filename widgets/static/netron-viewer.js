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

/** Puts the most central node that still exists back where it was. */
function restoreViewport(view, canvas, { zoom, places }) {
  const anchor = places.find(({ id }) => document.getElementById(id));
  if (!anchor) return;
  view.target.zoom = zoom;
  const { x, y } = document.getElementById(anchor.id).getBoundingClientRect();
  canvas.scrollBy({ left: x - anchor.x, top: y - anchor.y, behavior: "instant" });
}

/** Starts Netron, and returns the handlers of the notebook's messages. */
export async function createViewer({ readFile, post, fail }) {
  const host = await createHost({ version: await buildPage(readFile), readFile, fail });
  const canvas = document.getElementById("target");
  // The workbench has an inspector of its own, so a click opens no sidebar over the graph.
  const view = new (class extends View {
    showNodeProperties(node) {
      post({ type: "picked", name: node.name });
    }
  })(host);
  await view.start();

  let selected = "";
  let next = null;
  let drawing = false;

  function highlight({ scroll }) {
    if (!view.target) return;
    const elements = view.target.select(view.activeTarget.nodes.filter((node) => node.name === selected));
    if (scroll) view.target.scrollTo(elements, "instant");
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
    if (viewport) restoreViewport(view, canvas, viewport);
    highlight({ scroll: !viewport });
    post({ type: "drawn", revision, nodes: view.activeTarget.nodes.length });
  }

  return {
    select({ name }) {
      selected = name;
      if (!drawing) highlight({ scroll: true });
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
