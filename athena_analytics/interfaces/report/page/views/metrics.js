// The main metrics of the stored result, each with a short description.

import { makePanelChanges } from "../url_state.js";
import { createElement } from "../dom.js";
import { createLink } from "../links.js";
import { formatCount, formatNumber } from "../format.js";

export async function renderMetrics({ result }) {
  const [, ...subtopicCounts] = (result.topic_counts ?? []).filter(Boolean);
  const subtopicCount = subtopicCounts.reduce((sum, count) => sum + count, 0);
  const metrics = [
    [
      "Entities",
      formatNumber(result.vertex_count),
      `with ${formatCount(result.edge_count, "edge")}${result.lone_count ? `; ${formatNumber(result.lone_count)} without a neighbour` : ""}`,
    ],
    [
      "Communities",
      formatNumber(result.community_count),
      subtopicCount
        ? `with ${formatCount(subtopicCount, "finer topic")} inside`
        : "closely linked groups",
    ],
    ["Bridges", formatNumber(result.bridge_count), "reach other communities"],
    [
      "Duplicates",
      typeof result.duplicate_count === "number" ? formatNumber(result.duplicate_count) : "–",
      createLink(makePanelChanges({ view: "duplicates" }), {}, "See the likely pairs"),
    ],
    ["Modularity", result.modularity?.toFixed(3) ?? "–", "how clear the groups are"],
  ];
  return metrics.map(([name, value, description]) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, name),
      createElement("dd", { className: "figure" }, value),
      createElement("dd", { className: "muted" }, description),
    ),
  );
}
