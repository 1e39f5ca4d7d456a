// Netron's page and its host. The stock host holds the update check, the consent dialog and the telemetry;
// with this one in its place, none of that code is loaded.

/** Lays out Netron's own page in the frame, without its scripts. Returns Netron's version. */
export async function buildPage(readFile) {
  const page = new DOMParser().parseFromString(await readFile("index.html"), "text/html");
  const styles = [await readFile("grapher.css"), ...[...page.querySelectorAll("style")].map((s) => s.textContent)];
  for (const textContent of styles) {
    document.head.append(Object.assign(document.createElement("style"), { textContent }));
  }
  document.body.className = page.body.className;
  document.body.replaceChildren(...page.body.children);
  document.getElementById("menu-button").remove();
  for (const button of document.querySelectorAll("#toolbar [id^=sidebar-]")) button.style.display = "none";
  document.addEventListener("click", (event) => event.target.closest("a[href]") && event.preventDefault(), true);

  // Netron grabs the keyboard whenever it draws, which would take it from the cell that is being typed in.
  const { focus } = HTMLElement.prototype;
  HTMLElement.prototype.focus = function (options) {
    if (document.hasFocus()) focus.call(this, options);
  };
  const canvas = document.getElementById("target");
  canvas.addEventListener("pointerdown", () => focus.call(canvas, { preventScroll: true }), true);
  return page.querySelector("meta[name=version]").content;
}

/** Shows Netron's own notice, such as the one for a slow layout, and resolves when its button is pressed. */
function showMessage(text, isAlert, action) {
  const { body } = document;
  if (!text) {
    body.classList.remove("notification");
    return Promise.resolve(0);
  }
  const before = body.className;
  const button = document.getElementById("message-button");
  document.getElementById("message-text").textContent = text;
  button.textContent = action || "OK";
  button.style.removeProperty("display");
  body.className = isAlert ? "alert" : "welcome spinner notification";
  return new Promise((resolve) => {
    button.onclick = () => {
      body.className = before;
      resolve(0);
    };
  });
}

export async function createHost({ version, readFile, fail }) {
  const blobUrl = (source) => `URL.createObjectURL(new Blob([${JSON.stringify(source)}], {type: "text/javascript"}))`;
  const layoutSource = `const dagreModule = import(${blobUrl(await readFile("dagre.js"))});
    ${(await readFile("worker.js")).replaceAll(/import\('\.\/dagre\.js'\)/g, "dagreModule")}`;
  const layoutUrl = URL.createObjectURL(new Blob([layoutSource], { type: "text/javascript" }));
  const settings = new Map();
  const ignore = async () => {};
  return {
    window,
    document,
    version,
    type: "Notebook",
    environment: (name) => ({ name: "Netron", version })[name],
    get: (name) => settings.get(name),
    set: (name, value) => settings.set(name, value),
    delete: (name) => settings.delete(name),
    require: globalThis.loadModule,
    asset: readFile,
    worker: () => new Worker(layoutUrl),
    message: showMessage,
    exception: fail,
    ...Object.fromEntries(["view", "start", "event", "update", "openURL", "execute", "save", "export"].map((n) => [n, ignore])),
  };
}
