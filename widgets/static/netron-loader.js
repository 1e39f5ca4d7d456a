// Runs first in the frame. It turns the source files that the notebook hands over into modules, with no network.

function connect(event) {
  if (event.source !== parent || !event.ports[0]) return;
  removeEventListener("message", connect);
  const [port] = event.ports;
  const files = event.data;
  const awaited = new Map();
  const urls = new Map();

  /** Gives a file's text, and asks the kernel for one that wasn't in the bundle. */
  function readFile(name) {
    return (files[name] ??= new Promise((resolve, reject) => {
      awaited.set(name, (text) => (text === null ? reject(new Error(`Netron has no file ${name}.`)) : resolve(text)));
      port.postMessage({ type: "need", name });
    }));
  }

  // A blob has no folder to resolve "./x.js" against, so such imports are pointed at blobs too.
  async function compile(name) {
    let source = await readFile(name);
    for (const [statement, specifier, file] of source.matchAll(/^import .* from (['"]\.\/([\w-]+\.js)['"])/gm)) {
      source = source.replace(statement, statement.replace(specifier, JSON.stringify(await urlOf(file))));
    }
    source = source.replaceAll("import('./", "globalThis.loadModule('./");
    return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  }

  function urlOf(name) {
    if (!urls.has(name)) urls.set(name, compile(name));
    return urls.get(name);
  }

  globalThis.loadModule = async (id) => import(await urlOf(id.replace(/^\.\//, "").replace(/(\.js)?$/, ".js")));

  const post = (message) => port.postMessage(message);
  const fail = (error) => post({ type: "failed", message: error.message ?? String(error) });
  const viewer = globalThis.loadModule("netron-viewer").then((module) => module.createViewer({ readFile, post, fail }));
  viewer.catch(fail);
  port.onmessage = async ({ data }) => {
    if (data.type === "file") awaited.get(data.name)(data.text);
    else (await viewer)[data.type](data);
  };
}

addEventListener("message", connect);
