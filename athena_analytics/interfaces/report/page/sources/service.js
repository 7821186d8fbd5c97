// The data source of the served page, which calls the admin API.

import { getScope } from "../url_state.js";
import { getJson, postJson } from "./requests.js";

export const RUN_COUNT = 10;
const MAX_CACHED_RESPONSES = 100;
const MAX_RESPONSE_AGE_MS = 4000; // On a live database, an erasure changes answers without a run.

export function createServiceSource() {
  const cache = new Map();
  let result = null;
  let caller = null;

  // Several views send the same request.
  function fetchCached(path, parameters = {}, scope = getScope()) {
    const query = { ...parameters, ...scope };
    const key = JSON.stringify([path, query]);
    if (!(cache.get(key)?.expiresAt > Date.now())) {
      if (cache.size >= MAX_CACHED_RESPONSES) cache.delete(cache.keys().next().value);
      const response = getJson(path, query);
      cache.set(key, { response, expiresAt: Date.now() + MAX_RESPONSE_AGE_MS });
      response.catch(() => cache.delete(key));
    }
    return cache.get(key).response;
  }

  const encodeSegment = encodeURIComponent;
  return {
    isLive: true,
    hasSubject: () => true,
    memberOrder: "most central first",

    async getCaller() {
      caller ??= await getJson("/caller");
      this.canRun = caller.credential === "operator";
      this.canReadRuns = this.canRun || caller.credential === "read_key";
      return caller;
    },
    // Athena's credentials may not read the runs, so their overview only counts up to two scopes.
    async getOverview() {
      if (!this.canReadRuns) {
        const scopeCount = (await this.listScopes(0, 2)).items.length;
        return { result: scopeCount ? { id: "", scope_count: scopeCount } : null, history: [] };
      }
      const overview = await getJson("/overview");
      if (overview.result?.id !== result?.id) cache.clear();
      result = overview.result;
      return overview;
    },
    // Returns `{ error }` if the URL does not identify a scope that has a result.
    async getScopeOverview() {
      try {
        return await fetchCached("/scope");
      } catch (error) {
        if (![400, 403, 404].includes(error.status)) throw error;
        return { error: error.message };
      }
    },
    listScopes: (offset, limit, search) =>
      fetchCached("/scopes", { ...(search && { search }), offset, limit }, {}),
    fetchRunPage: (offset, limit) => getJson("/runs", { offset, limit }),
    async listRuns() {
      return this.canReadRuns ? (await this.fetchRunPage(0, RUN_COUNT)).runs : [];
    },
    triggerRun: (options) => postJson("/trigger", options),
    cancelRun: (id) => postJson(`/runs/${encodeSegment(id)}/cancel`),

    listTopics: (parent, offset, limit, by = "size") =>
      fetchCached("/communities", { ...(parent && { parent }), by, offset, limit }),
    getTopic: (key) => fetchCached(`/communities/${encodeSegment(key)}`),
    listMembers: (key, offset, limit) =>
      fetchCached(`/communities/${encodeSegment(key)}/members`, {
        by: "centrality",
        offset,
        limit,
      }),
    getEntity: (id, offset, limit) =>
      fetchCached(`/entities/${encodeSegment(id)}`, { offset, limit }),
    listNeighbours: (id, offset, limit) => fetchCached("/neighbours", { id, offset, limit }),
    listRelated: (id, limit) => fetchCached("/related", { ids: id, limit }),
    findPath: (source, target) => fetchCached("/path", { source, target }),
    findEntities: (text, offset, limit) => fetchCached("/find", { text, offset, limit }),
    listBridges: (by, offset, limit) => fetchCached("/bridges", { by, offset, limit }),
    listTopEntities: (stage, offset, limit) => fetchCached("/top", { stage, offset, limit }),
    recallFacts: (text, offset, limit) => fetchCached("/recall", { text, offset, limit }),
    listDuplicates: (offset, limit) => fetchCached("/duplicates", { offset, limit }),
    getProfile: () => fetchCached("/profile", { max_characters: 4000 }),
    getHistory: (key, run) =>
      fetchCached("/history", { id: key, kind: "topic", ...(run && { run }), limit: 90 }),
    async getChanges(run) {
      try {
        return (await fetchCached("/changes", run ? { run } : { limit: 1 })).items[0];
      } catch (error) {
        if (error.status !== 404) throw error;
      }
    },
  };
}
