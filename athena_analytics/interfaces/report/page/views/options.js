// The options of a run, and the caption of the button that starts it.

import { getElement, createElement, setChildren } from "../dom.js";
import { getScope } from "../url_state.js";
import { RequestError } from "../sources/requests.js";
import { source } from "../sources/source.js";
import { settings } from "../embedded_data.js";
import { getEntityName } from "../identity.js";
import { formatCount, formatUserText } from "../format.js";
import { resolveEntity } from "./path.js";

const MAX_CANDIDATE_COUNT = 5;

const form = getElement("controls");
let isScopeOnly = false;
const getCheckedStages = () =>
  [...getElement("stage-choices").querySelectorAll(":checked")].map((checkbox) => checkbox.value);

export function initOptions(triggerRun) {
  setChildren(
    getElement("stage-choices"),
    Object.entries(settings.stages).map(([name, { description, needs_source: needsSource }]) => [
      createElement(
        "label",
        { title: description },
        createElement("input", { type: "checkbox", value: name }),
        name,
      ),
      needsSource &&
        createElement("input", {
          id: `source-${name}`,
          required: true,
          ariaLabel: `Source of ${name}`,
          placeholder: "From which entity?",
        }),
    ]),
  );
  // A request cannot disable what the service's own settings enable.
  for (const name of settings.always)
    Object.assign(form.elements[name], { checked: true, disabled: true });
  form.onchange = updateForm;
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !getElement("options").open) return;
    getElement("options").open = false;
    getElement("options").querySelector("summary").focus();
  });
  form.addEventListener("invalid", () => (getElement("options").open = true), { capture: true });
  form.onsubmit = (event) => {
    event.preventDefault();
    triggerRun();
  };
  updateForm();
}

export function setScopeOnly(value) {
  if (value === isScopeOnly) return;
  isScopeOnly = value;
  for (const field of form.querySelectorAll("[id^=source-]")) field.value = "";
  updateForm();
}

function updateForm() {
  const stages = getCheckedStages();
  for (const field of form.querySelectorAll("[id^=source-]")) {
    field.hidden = field.disabled = !stages.includes(field.id.replace("source-", ""));
  }
  setChildren(
    getElement("trigger"),
    form.dry_run.checked ? "Dry run " : "Run ",
    isScopeOnly ? "this scope" : "now",
    stages.length > 0 && ` with ${formatCount(stages.length, "stage")}`,
    form.allow_shrink.checked && ", even if shrunken",
  );
}

export async function getRunOptions() {
  const stages = getCheckedStages();
  const params = {};
  for (const name of stages.filter((stage) => settings.stages[stage].needs_source)) {
    params[name] = { source: await resolveSource(name) };
  }
  return {
    dry_run: form.dry_run.checked,
    allow_shrink: form.allow_shrink.checked,
    stages: stages.length ? stages : null,
    params,
    ...(isScopeOnly && getScope()),
  };
}

// Returns the id of the source that was typed for `stage`, or throws a question about it.
async function resolveSource(stage) {
  const query = getElement(`source-${stage}`).value.trim();
  if (!getElement("scopes").hidden)
    throw new RequestError(`In which scope is the source of ${stage}? Choose one first.`);
  if (!getElement("empty").hidden) return query; // Without a result, it can only be an id.
  const { items } = await source.findEntities(query, 0, MAX_CANDIDATE_COUNT);
  const entity = resolveEntity(items, query);
  if (entity) return entity._id;
  const candidates = items.map(
    (match) => `${formatUserText(getEntityName(match), 60)} (${formatUserText(match._id, 200)})`,
  );
  throw new RequestError(
    `Which entity is the source of ${stage}? ` +
      (items.length ? `Enter its id: ${candidates.join(", ")}.` : "None matches that name."),
  );
}

export function resetOptions() {
  // `allow_shrink` applies to one real run only.
  if (!form.dry_run.checked && !form.allow_shrink.disabled) form.allow_shrink.checked = false;
  getElement("options").open = false;
  updateForm();
}
