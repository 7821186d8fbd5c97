// Starts the modules that are embedded in the page. Each gets a blob URL, and its imports are
// rewritten to the others' URLs, so circular imports are not possible.

const sourceByPath = JSON.parse(document.getElementById("modules").textContent);
const urlByPath = {};

function getModuleUrl(path) {
  const resolvePath = (relative) => new URL(relative, `file:///${path}`).pathname.slice(1);
  const rewriteImports = () =>
    sourceByPath[path].replace(
      /from "(\.[^"]+)"/g,
      (_, specifier) => `from "${getModuleUrl(resolvePath(specifier))}"`,
    );
  urlByPath[path] ??= URL.createObjectURL(
    new Blob([rewriteImports(), `\n//# sourceURL=${path}`], { type: "text/javascript" }),
  );
  return urlByPath[path];
}

await import(getModuleUrl("main.js"));
