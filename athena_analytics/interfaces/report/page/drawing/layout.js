// Force-directed layout of the map, in pixels (after Fruchterman and Reingold, 1991). It is
// deterministic.

const ITERATION_COUNT = 400;
const MAX_OVERLAP_PIXELS = 10; // The borders of a node's box are blank, so boxes may overlap.
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

// Sets `x` and `y` of each of `nodes`, and returns whether all fit without overlapping.
//
// Each node has `halfWidth` and `halfHeight`, which include its label. Each of `links` has the
// nodes `a` and `b`, and a `weight` from 0 to 1.
export function computeLayout(nodes, links, width, height) {
  const spacing = Math.sqrt((width * height) / nodes.length);
  nodes.forEach((node, i) => {
    const angle = i * GOLDEN_ANGLE;
    const radius = 0.45 * Math.sqrt(i / nodes.length);
    node.x = width * (0.5 + radius * Math.cos(angle));
    node.y = height * (0.5 + radius * Math.sin(angle));
  });
  const pairs = nodes.flatMap((a, i) => nodes.slice(0, i).map((b) => [a, b]));
  for (let iteration = 0; iteration < ITERATION_COUNT; iteration++) {
    // The forces decay to zero, so the last iterations only resolve overlaps.
    const temperature = Math.max(0, 1 - iteration / (0.75 * ITERATION_COUNT));
    for (const [a, b] of pairs)
      applyForce(a, b, (distance) => Math.min(10, 3 * (spacing / distance) ** 2) * temperature);
    for (const { a, b, weight } of links)
      applyForce(a, b, (distance) => -0.03 * distance * weight * temperature);
    for (const node of nodes) {
      node.x += (width / 2 - node.x) * 0.022 * temperature * (height / width);
      node.y += (height / 2 - node.y) * 0.022 * temperature * (width / height);
    }
    // Nodes that still overlap near the end form a row wider than `width`: separate them vertically.
    if (iteration > ITERATION_COUNT / 3)
      for (const [a, b] of pairs) resolveOverlap(a, b, iteration > 0.85 * ITERATION_COUNT);
    for (const node of nodes) {
      node.x = Math.min(Math.max(node.x, node.halfWidth), width - node.halfWidth);
      node.y = Math.min(Math.max(node.y, node.halfHeight), height - node.halfHeight);
    }
  }
  return pairs.every(([a, b]) => Math.min(...getOverlaps(a, b)) < MAX_OVERLAP_PIXELS);
}

const getOverlaps = (a, b) => [
  a.halfWidth + b.halfWidth - Math.abs(a.x - b.x),
  a.halfHeight + b.halfHeight - Math.abs(a.y - b.y),
];

// Moves `a` and `b` apart by `getForce(distance)`. A negative force attracts.
function applyForce(a, b, getForce) {
  const dx = a.x - b.x;
  const dy = a.y - b.y;
  const distance = Math.max(1, Math.hypot(dx, dy));
  const step = getForce(distance) / distance;
  moveApart(a, b, "x", dx * step);
  moveApart(a, b, "y", dy * step);
}

function resolveOverlap(a, b, isVertical) {
  const [overlapX, overlapY] = getOverlaps(a, b);
  if (overlapX < 1 || overlapY < 1) return;
  const [axis, overlap] = overlapX < overlapY && !isVertical ? ["x", overlapX] : ["y", overlapY];
  moveApart(a, b, axis, (a[axis] < b[axis] ? -overlap : overlap) / 2);
}

function moveApart(a, b, axis, distance) {
  a[axis] += distance;
  b[axis] -= distance;
}
