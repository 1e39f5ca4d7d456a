// Which part of the drawing is in view. Cards may cover the canvas's left and right edges.

const SMALLEST_FIRST_ZOOM = 0.72; // below this, the text can't be read
const MARGIN = 100; // Netron's own, around the drawing
const GAP = 12;

export function createViewport(view, canvas) {
  let covered = { left: 0, right: 0 };
  const middle = () => ({ x: (covered.left + canvas.clientWidth - covered.right) / 2, y: canvas.clientHeight / 2 });
  const scrollBy = (left, top) => canvas.scrollBy({ left, top, behavior: "instant" });

  /** The point that stands for an element: its centre, or for a tall one such as a frame, a point near its top. */
  function pointOf(element) {
    const { x, y, width, height } = element.getBoundingClientRect();
    return { x: x + width / 2, y: y + Math.min(height / 2, canvas.clientHeight / 2 - GAP), top: y };
  }

  return {
    cover(edges) {
      covered = edges;
      canvas.style.cssText = `box-sizing: border-box; padding: 0 ${edges.right}px 0 ${edges.left}px`;
      document.getElementById("toolbar").style.marginLeft = `${edges.left}px`;
    },

    contains(element) {
      const { x, y } = pointOf(element);
      return x > covered.left && x < canvas.clientWidth - covered.right && y > 0 && y < canvas.clientHeight;
    },

    centre(element) {
      const { x, y } = pointOf(element);
      scrollBy(x - middle().x, y - middle().y);
    },

    /** Shows the drawing from its top, as much of it as can be read. */
    fit(smallest = SMALLEST_FIRST_ZOOM) {
      const drawing = document.getElementById("origin");
      const { width, height } = drawing.getBBox();
      const room = canvas.clientWidth - covered.left - covered.right;
      const zoom = Math.min(1, (canvas.clientHeight - 2 * GAP) / height, (room - 2 * GAP) / width);
      view.target.zoom = Math.max(smallest, zoom);
      const isTooWide = width * view.target.zoom > room + MARGIN;
      const { x } = pointOf((isTooWide && document.querySelector(".graph-input")) || drawing);
      scrollBy(x - middle().x, drawing.getBoundingClientRect().y - GAP);
    },

    /** Notes the zoom and where each box is: the one with the id `first`, and then the most central ones. */
    note(first) {
      const places = [...document.querySelectorAll("[id^=node-name-]")].map((element) => {
        const { x, top } = pointOf(element);
        const distance = element.id === first ? -1 : Math.hypot(x - middle().x, top - middle().y);
        return { id: element.id, x, top, distance };
      });
      const zoom = first ? Math.max(view.target.zoom, SMALLEST_FIRST_ZOOM) : view.target.zoom;
      return { zoom, places: places.sort((a, b) => a.distance - b.distance) };
    },

    /** Puts the first of the noted boxes that still exists back where it was, and returns it. */
    restore({ zoom, places }) {
      const place = places.find(({ id }) => document.getElementById(id));
      if (!place) return null;
      view.target.zoom = zoom;
      const element = document.getElementById(place.id);
      const { x, top } = pointOf(element);
      scrollBy(x - place.x, top - place.top);
      return element;
    },
  };
}
