// Draws with plotly.js in the page's colours, and redraws when the size or the theme changes.

import { createElement } from "../dom.js";
import { decompressElement } from "../embedded_data.js";

const plotlyLoaded = (async () => {
  const file = new Blob([await decompressElement("library").blob()], {
    type: "text/javascript;charset=utf-8",
  });
  await new Promise((onload, onerror) =>
    document.head.append(
      createElement("script", { src: URL.createObjectURL(file), onload, onerror }),
    ),
  );
})();

const redrawByNode = new WeakMap();

// Resolves after the first frame of any new plot, in which its caption gets its height.
export async function waitForFirstFrame() {
  await plotlyLoaded;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

export const getThemeColour = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`);

// plotly.js interprets some HTML tags in text, so users' text must be escaped.
export const escapeHtml = (text) =>
  text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Returns a layout whose coordinates are pixels, with the origin at the top left.
export function makePixelLayout(width, height) {
  const makeAxis = (range) => ({ range, visible: false, fixedrange: true });
  return {
    margin: { l: 0, r: 0, t: 0, b: 0 },
    xaxis: makeAxis([0, width]),
    yaxis: makeAxis([height, 0]),
    hovermode: "closest",
  };
}

// Returns an element that shows `buildFigure(width, height)`.
//
// That returns `traces`, `layout` and optionally `targets`: clickable boxes, whose `key` is passed
// to `onClick`.
export function createPlot(properties, buildFigure, onClick) {
  const node = createElement("div", { role: "img", ...properties });
  node.classList.add("plot");
  let targets = [];
  const findTarget = ({ clientX, clientY }) => {
    const { left, top } = node.getBoundingClientRect();
    return targets.find(
      ({ x, y, halfWidth, halfHeight }) =>
        Math.abs(clientX - left - x) <= halfWidth && Math.abs(clientY - top - y) <= halfHeight,
    );
  };
  node.onclick = (event) => findTarget(event) && onClick(findTarget(event).key);
  node.onmousemove = (event) => (node.style.cursor = findTarget(event) ? "pointer" : "");
  const drawPlot = async () => {
    await plotlyLoaded;
    const width = node.clientWidth;
    const height = node.clientHeight;
    if (!width) return;
    const figure = buildFigure(width, height);
    targets = figure.targets ?? [];
    await Plotly.react(
      node,
      figure.traces,
      { ...makeBaseLayout(), width, height, ...figure.layout },
      { displayModeBar: false },
    );
  };
  redrawByNode.set(node, drawPlot);
  new ResizeObserver(drawPlot).observe(node);
  return node;
}

function makeBaseLayout() {
  const family = getComputedStyle(document.body).fontFamily;
  return {
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family, size: 12, color: getThemeColour("muted") },
    hoverlabel: {
      bgcolor: getThemeColour("card"),
      bordercolor: getThemeColour("edge"),
      font: { family, color: getThemeColour("text") },
    },
    showlegend: false,
    dragmode: false,
  };
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const node of document.querySelectorAll(".plot")) redrawByNode.get(node)?.();
});
