/** A table whose cells hold text and inputs. axis_tables.py describes its traits. */

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function render({ model, el }) {
  let inputs = [];

  function store(input, label) {
    if (input.type === "number" && !(input.value && input.validity.valid)) {
      input.value = model.get("values")[label];
      return;
    }
    model.set("values", { ...model.get("values"), [label]: input.type === "checkbox" ? input.checked : input.value });
    model.save_changes();
  }

  function inputFor(part) {
    const input = Object.assign(element("input"), { type: part.type, min: 0, ariaLabel: part.label, title: part.label });
    input.addEventListener("change", () => store(input, part.label));
    inputs.push({ input, ...part });
    return input;
  }

  function update() {
    const values = model.get("values");
    for (const { input, label, needs } of inputs) {
      if (input.type === "checkbox") input.checked = values[label];
      else if (input !== document.activeElement) input.value = values[label];
      input.hidden = Boolean(needs) && !values[needs];
      input.disabled = model.get("disabled");
    }
  }

  function build() {
    inputs = [];
    const cell = (parts) => element("td", ...parts.map((part) => (typeof part === "string" ? part : inputFor(part))));
    const heads = element("tr", ...model.get("heads").map((head) => element("th", head)));
    const table = element("table", heads, ...model.get("rows").map((row) => element("tr", ...row.map(cell))));
    table.className = "wb-table";
    el.replaceChildren(table);
    update();
  }

  el.classList.add("wb-form-table");
  model.on("change:rows", build);
  model.on("change:values", update);
  model.on("change:disabled", update);
  build();
}

export default { render };
