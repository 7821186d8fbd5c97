// The data source of a report. It builds the service's response shapes from the columns that
// `offline/columns.py` describes.

import { getTopicKey, parseJson } from "../identity.js";
import { formatNumber } from "../format.js";
import { findMatchingRows, buildSearchText } from "./matching.js";
import { RequestError } from "./requests.js";

export function createReportSource({
  responses: responsesJson,
  topics,
  entities,
  edges,
  joins,
  stages,
  statements,
}) {
  const responses = parseJson(responsesJson);
  const { result } = responses.overview;
  const topicIds = topics.community_id.map((id) => parseJson(`{"community_id": ${id}}`));
  const rowsByKey = {
    community: new Map(topicIds.map((topic, row) => [getTopicKey(topic), row])),
    entity: new Map(entities._id.map((id, row) => [id, row])),
  };
  const getEdgeRows = makeRowLookup(edges.count);
  const getJoinRows = makeRowLookup(joins.count);
  const isPartial = entities._id.length < result?.vertex_count;
  let entityTexts, topicTexts;

  function findRow(subject, key) {
    if (rowsByKey[subject].has(key)) return rowsByKey[subject].get(key);
    const container = isPartial
      ? "This report, which holds only part of the result,"
      : "The result";
    throw new RequestError(
      `${container} has no ${subject === "entity" ? "entity" : "topic"} “${key}”.`,
      404,
    );
  }

  const getTopicPath = (row) => (row < 0 ? [] : [...getTopicPath(topics.parent[row]), row]);
  const getTopicLabel = (row = -1) =>
    row < 0 ? null : { ...topicIds[row], names: topics.names[row] };
  const getTopic = (row) => ({
    ...getTopicLabel(row),
    ...getRowValues(topics, row, ["size", "child_count", "cohesion", "weight", "activity"]),
    collections: Object.fromEntries(topics.collections[row].map(({ name, size }) => [name, size])),
    level: getTopicPath(row).length,
    links: topics.links[row].map(([targetRow, pairCount]) => ({
      ...getTopicLabel(targetRow),
      edges: pairCount,
    })),
  });

  function getEntityReference(row) {
    const id = entities._id[row];
    const name = entities.name[row];
    return { _id: id, name: name === 0 ? id.slice(id.indexOf("/") + 1) : name };
  }

  const getEntity = (row) => ({
    ...getEntityReference(row),
    community_id: null,
    ...getTopicLabel(getTopicPath(entities.topic[row])[0]),
    topic: getTopicLabel(entities.topic[row]),
    bridge_score: entities.bridge_score[row],
  });

  const getJoin = (row) => ({
    ...getTopicLabel(joins.topic[row]),
    neighbours: joins.neighbours[row],
    via: joins.via[row] < 0 ? [] : [getEntityReference(joins.via[row])],
  });

  const getEdge = (row) => ({
    ...getEntity(edges.other[row]),
    direction: result.directed ? ["in", "out"][edges.outgoing[row]] : "both",
    ...getRowValues(edges, row, ["relation", "weight", "context", "confidence"]),
    time: edges.time?.[row] && 1000 * edges.time[row],
  });

  function getStageValues(row) {
    return Object.fromEntries(
      Object.entries(stages).map(([name, { rank, ...columns }]) => [
        name,
        { values: getRowValues(columns, row, Object.keys(columns)), rank: rank[row] },
      ]),
    );
  }

  function getListPage(name, offset, limit) {
    const { items, isTruncated } = responses.lists[name];
    return {
      ...paginate(items, offset, limit),
      note: isTruncated && `This report leaves out all after the first ${items.length}.`,
    };
  }

  return {
    isLive: false,
    owner: responses.owner,
    writtenAt: responses.written_at,
    hasSubject: (subject, key) => rowsByKey[subject].has(key),
    memberOrder: "heaviest first",
    getOverview: () => responses.overview,
    listRuns: () => responses.runs,

    listTopics(parent, offset, limit, by) {
      const parentRow = parent ? findRow("community", parent) : -1;
      const rows = by === "activity" ? topics.most_active : [...topics.size.keys()];
      return paginate(
        rows.filter((row) => topics.parent[row] === parentRow),
        offset,
        limit,
        getTopic,
      );
    },
    getTopic(key) {
      const row = findRow("community", key);
      return { ...getTopic(row), trail: getTopicPath(topics.parent[row]).map(getTopic) };
    },
    listMembers(key, offset, limit) {
      const topicRow = findRow("community", key);
      const isDescendant = topicIds.map((_, row) => getTopicPath(row).includes(topicRow));
      const rows = [...entities.topic.keys()].filter((row) => isDescendant[entities.topic[row]]);
      return paginate(
        rows.sort((a, b) => entities.weight[b] - entities.weight[a]),
        offset,
        limit,
        getEntity,
      );
    },
    getEntity(id, offset, limit) {
      const row = findRow("entity", id);
      const { items, next_offset } = paginate(getJoinRows(row), offset, limit, getJoin);
      return {
        ...getEntity(row),
        ...responses.owner,
        ...statements[row],
        ...getRowValues(entities, row, ["degree", "weight", "own_weight", "next_weight"]),
        topics: getTopicPath(entities.topic[row]).map(getTopic),
        next: getTopicLabel(entities.next[row]),
        stages: stages && getStageValues(row),
        strongest: getEdgeRows(row).map(getEdge),
        joins: items,
        next_offset,
      };
    },
    listNeighbours(id, offset, limit) {
      const row = findRow("entity", id);
      return { ...paginate(getEdgeRows(row), offset, limit, getEdge), total: entities.degree[row] };
    },
    findEntities(query, offset, limit) {
      entityTexts ??= entities._id.map((id, row) =>
        buildSearchText([getEntityReference(row).name ?? "", id]),
      );
      const rows = findMatchingRows(entityTexts, query, entities.weight);
      const note =
        isPartial &&
        `This report holds ${formatNumber(entities._id.length)} of the ` +
          `${formatNumber(result.vertex_count)} entities, the heaviest of every topic. The others were not searched.`;
      return { ...paginate(rows, offset, limit, getEntity), total: rows.length, note };
    },
    findTopics(query, offset, limit) {
      topicTexts ??= topics.names.map(buildSearchText);
      const rows = findMatchingRows(topicTexts, query, topics.size).sort(
        (a, b) => topics.size[b] - topics.size[a],
      );
      const note =
        isPartial &&
        `This report holds the ${formatNumber(topicIds.length)} largest topics. No others were searched.`;
      return { ...paginate(rows, offset, limit, getTopic), total: rows.length, note };
    },
    listBridges: getListPage,
    listTopEntities: (stage, offset, limit) => getListPage(`top ${stage}`, offset, limit),
    listDuplicates: (offset, limit) => getListPage("duplicates", offset, limit),
    getHistory: (key) => responses.histories[findRow("community", key)],
    getChanges: (run) => responses.changes.find((changes) => !run || changes.run_id === run),
  };
}

function paginate(rows, offset, limit, toItem = (row) => row) {
  return {
    items: rows.slice(offset, offset + limit).map((row) => toItem(row)),
    next_offset: offset + limit < rows.length ? offset + limit : null,
  };
}

const getRowValues = (columns, row, names) =>
  Object.fromEntries(names.map((name) => [name, columns[name]?.[row]]));

// Returns a function from an entity to its row indexes, in a table where entity `i` has `counts[i]`
// consecutive rows.
function makeRowLookup(counts) {
  let end = 0;
  const starts = counts.map((count) => {
    end += count;
    return end - count;
  });
  return (entity) => Array.from({ length: counts[entity] }, (_, i) => starts[entity] + i);
}
