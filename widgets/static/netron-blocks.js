// Adds what Netron's ONNX reader can't give: titles and rows for blocks, frames around open ones, and all shapes.
// None of what this touches is a documented API; the browser tests fail when it moves.

import { Graph } from "./grapher.js";

const SVG = "http://www.w3.org/2000/svg";
const FRAME = "frame\n";

export const STYLE = `
  .node-item-type-block path { fill: #00695c; }
  .node-item-type-block text { font-weight: bold; }
  .select > .node.node-border { filter: drop-shadow(0 0 3px #ffb300) drop-shadow(0 0 2px #ffb300); }
  .cluster { cursor: pointer; }
  .cluster rect { fill: #00897b; fill-opacity: 0.06; stroke: #00897b; stroke-opacity: 0.6; }
  .cluster.select rect { stroke: rgba(220, 0, 0, 0.9); stroke-opacity: 1; stroke-width: 2px; }
  .cluster text { font: bold 11px sans-serif; fill: #00695c; stroke: white; stroke-width: 4px; paint-order: stroke; }
  .dark .cluster text { fill: #80cbc4; stroke: #404040; }
  .dark .node-item-type-block path { fill: #00796b; }
  .dark .node-item-type-block text { fill: white; }`;

/** The id of a block's element, whether that is a box or a frame. */
export const idOfBlock = (name) => `node-name-block:${name}`;

/** Prepares Netron's model of a picture, just before it is drawn. */
export function dress(target, looks) {
  Object.defineProperty(target, "groups", { value: Object.keys(looks.frames).length > 0, configurable: true });
  target.looks = looks;
  for (const node of target.nodes) {
    const { category } = looks.boxes[node.name];
    if (!category) continue;
    Object.defineProperty(node, "type", { value: { name: node.type.name, category }, configurable: true });
    for (const input of node.inputs) input.name = input.value[0].name.split(".").pop();
  }
}

function addRows(box, rows) {
  const list = box.list();
  for (const row of rows) list.add(list.argument("", row));
  list.on("click", () => box.context.activate(box.value, "target"));
  box.blocks.splice(1, 0, box.blocks.pop()); // above the weights
}

/** Names the shapes of all tensors that go along an edge. */
function labelOf({ from, to, value }, shapes) {
  const names = (slots = []) => slots.flatMap((slot) => slot.value.map((item) => item?.name));
  const read = new Set(names(to.value.inputs));
  const carried = [value.value.name, ...names(from.value.outputs).filter((name) => read.has(name))];
  const labels = [...new Set(carried.map((name) => shapes[name]).filter(Boolean))];
  return labels.slice(0, 2).join(", ") + (labels.length > 2 ? ", …" : "");
}

const { build, update } = Graph.prototype;

Graph.prototype.build = function (document, origin) {
  const { looks } = this.target;
  const nodes = new Set(this.target.nodes);
  const boxes = [...this.nodes.values()].map(({ label }) => label).filter(({ value }) => nodes.has(value));
  for (const name of Object.keys(looks.frames)) this.setNode({ name: FRAME + name });
  for (const [name, { parent }] of Object.entries(looks.frames)) {
    if (parent) this.setParent(FRAME + name, FRAME + parent);
  }
  for (const box of boxes) {
    const { frame, rows } = looks.boxes[box.value.name];
    if (frame) this.setParent(box.name, FRAME + frame);
    if (rows.length) addRows(box, rows);
  }
  for (const { label: edge } of this.edges.values()) edge.label = labelOf(edge, looks.shapes);
  build.call(this, document, origin);

  for (const box of boxes) {
    const { block, title } = looks.boxes[box.value.name];
    if (block === undefined) continue;
    box.element.dataset.block = block;
    box.element.querySelector("text").textContent = `▸ ${title}`;
    box.element.querySelector("title").textContent = `${block}\nDouble-click to unfold it.`;
  }
  for (const [name, { label }] of Object.entries(looks.frames)) {
    const { element, rectangle } = this.node(FRAME + name).label;
    element.id = idOfBlock(name);
    element.dataset.block = name;
    rectangle.setAttribute("rx", 6);
    element.appendChild(document.createElementNS(SVG, "text")).textContent = `▾ ${label}`;
    element.appendChild(document.createElementNS(SVG, "title")).textContent = `${name}\nDouble-click to fold it.`;
  }
};

Graph.prototype.update = function () {
  update.call(this);
  const frames = Object.keys(this.target.looks.frames).map((name) => this.node(FRAME + name).label);
  for (const { element, width, height } of frames.sort((a, b) => b.height - a.height)) {
    const title = element.querySelector("text");
    title.setAttribute("x", 6 - width / 2);
    title.setAttribute("y", 4 - height / 2);
    element.parentNode.append(element); // inner frames lie on top
  }
};

function addLegend(svg, legend) {
  legend.forEach(({ label, colour }, index) => {
    const text = svg.appendChild(document.createElementNS(SVG, "text"));
    text.textContent = `■ ${label}`;
    for (const pair of Object.entries({ x: 8, y: 16 + 14 * index, fill: colour, style: "font: bold 11px sans-serif" })) {
      text.setAttribute(...pair);
    }
  });
}

/** Returns the drawing as an SVG file, with its styles and a legend written into it, and nothing selected. */
export function asSvg(legend) {
  const selected = document.querySelectorAll(".select");
  for (const element of selected) element.classList.remove("select");
  const original = document.getElementById("canvas");
  const copy = original.cloneNode(true);
  const properties = ["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width", "stroke-dasharray"];
  const copies = copy.querySelectorAll("*");
  original.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(element);
    const names = element.matches("text") ? [...properties, "font-family", "font-size", "font-weight", "paint-order"] : properties;
    for (const name of names) copies[index].style.setProperty(name, style.getPropertyValue(name));
    if (element.matches(".edge-path")) copies[index].setAttribute("marker-end", "url(#arrowhead)");
  });
  copy.removeAttribute("style");
  copy.querySelector("#background").style.fill = getComputedStyle(document.getElementById("target")).backgroundColor;
  copy.querySelector(".edge-paths-hit-test").remove();
  for (const element of selected) element.classList.add("select");
  addLegend(copy, legend);
  return new XMLSerializer().serializeToString(copy);
}
