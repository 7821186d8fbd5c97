// The panel beside the map, which shows the view that the URL selects.

import { getParameter } from "../url_state.js";
import { createIsolatedText, createParagraph, createMutedText, createTitle } from "../dom.js";
import { createHomeLink } from "../links.js";
import { renderCommunities } from "./communities.js";
import { renderDuplicates } from "./duplicates.js";
import { renderEntity } from "./entity.js";
import { renderSearch } from "./search.js";
import { renderTopic } from "./topic.js";

const RENDERERS = {
  entity: renderEntity,
  community: renderTopic,
  find: renderSearch,
  view: renderDuplicates,
};

export async function renderPanel({ result }) {
  const subject = Object.keys(RENDERERS).find(getParameter);
  if (!subject) return renderCommunities(result);
  const backLink = createMutedText("← ", createHomeLink());
  try {
    return [backLink, await RENDERERS[subject](getParameter(subject), result)];
  } catch (error) {
    if (error.status !== 404) throw error;
    return [
      backLink,
      createTitle("Not found"),
      createParagraph(createIsolatedText(error.message, 300)),
    ];
  }
}
