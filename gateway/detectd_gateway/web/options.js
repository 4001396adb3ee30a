// The model, the sliders and the class filter.

import { $, element } from "./dom.js";

const SLIDERS = ["confidence", "iou"];
// YOLO9000 has over 9,000 classes; the rest are found by searching.
const CLASSES_LISTED = 200;

let models = [];
const chosen = new Set();

const model = () => models[$("model").selectedIndex];

export function offerModels(list) {
  models = list;
  $("model").replaceChildren(...list.map((each) => new Option(each.name, each.name, false, each.default)));
  adoptModel();
}

// Returns the model's name and the query options, or nothing while there is no model.
export function currentOptions() {
  if (!model()) return undefined;
  const options = Object.fromEntries(SLIDERS.map((name) => [name, $(name).value]));
  if (chosen.size) options.classes = [...chosen].sort((a, b) => a - b).join(",");
  if (model().masks && $("masks").checked) options.masks = "polygon";
  return [model().name, options];
}

export function watchOptions(changed) {
  const form = $("options");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", ({ target }) => {
    if (!model()) return;
    if (target === $("search")) return listClasses();
    if (target === $("model")) adoptModel();
    if (target.name === "class") chosen[target.checked ? "add" : "delete"](Number(target.value));
    showValues();
    changed();
  });
  $("every-class").addEventListener("click", () => {
    if (!model()) return;
    clearClasses();
    changed();
  });
}

function adoptModel() {
  const { input, device, precision, state, masks, defaults } = model();
  const facts = [`${input.width}×${input.height}`, device?.toUpperCase(), precision?.toUpperCase(), state];
  $("facts").textContent = facts.filter(Boolean).join(" · ");
  $("masks-row").hidden = !masks;
  for (const name of SLIDERS) $(name).value = defaults[name];
  clearClasses();
}

function clearClasses() {
  chosen.clear();
  $("search").value = "";
  listClasses();
  showValues();
}

function showValues() {
  for (const name of SLIDERS) $(`${name}-value`).textContent = Number($(name).value).toFixed(2);
  $("chosen").textContent = `${chosen.size ? `${chosen.size} of` : "all"} ${model().labels.length}`;
}

function listClasses() {
  const wanted = $("search").value.trim().toLowerCase();
  const matches = [...model().labels.entries()].filter(([, label]) => label.toLowerCase().includes(wanted));
  const rows = matches.slice(0, CLASSES_LISTED).map(([id, label]) => {
    const box = element("input", { type: "checkbox", name: "class", value: id, checked: chosen.has(id) });
    return element("label", { className: "check" }, box, label);
  });
  const left = matches.length - rows.length;
  const note = left ? `${left} more; search for them.` : rows.length ? "" : "No such class.";
  $("classes").replaceChildren(...rows, element("p", { className: "hint" }, note));
}
