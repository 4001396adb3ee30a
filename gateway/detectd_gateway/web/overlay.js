// Boxes, masks and captions over the picture, and the list below it.

import { $, element, shape } from "./dom.js";

// The SDK draws with the same colours.
const colour = (classId) => `hsl(${(150 + classId * 137.5) % 360} 85% 62%)`;
const percent = (part, whole) => `${(100 * part) / whole}%`;

export function fitFrame(width, height) {
  $("frame").style.setProperty("--ratio", width / height);
  $("frame").hidden = false;
  $("invitation").hidden = true;
}

export function clearOverlay() {
  for (const id of ["shapes", "captions", "found"]) $(id).replaceChildren();
}

export function drawOverlay({ image, detections }) {
  clearOverlay();
  fitFrame(image.width, image.height);
  $("shapes").setAttribute("viewBox", `0 0 ${image.width} ${image.height}`);
  for (const found of detections) {
    const text = `${found.label} ${found.score.toFixed(2)}`;
    const drawn = [outline(found), caption(text, found.box, image)];
    const entry = element("li", { tabIndex: 0 }, text);
    for (const node of [...drawn, entry]) node.style.setProperty("--colour", colour(found.class_id));

    const single = (on) => () => drawn.forEach((node) => node.classList.toggle("singled", on));
    entry.onpointerenter = entry.onfocus = single(true);
    entry.onpointerleave = entry.onblur = single(false);

    // The best comes first, and is drawn on top.
    $("shapes").prepend(drawn[0]);
    $("captions").prepend(drawn[1]);
    $("found").append(entry);
  }
}

function outline({ box, mask }) {
  const group = shape("g");
  if (mask) {
    const rings = mask.polygons.flatMap((part) => [part.exterior, ...part.holes]);
    group.append(shape("path", { d: rings.map((ring) => `M${ring.join(" ")}Z`).join("") }));
  }
  group.append(shape("rect", { x: box.x1, y: box.y1, width: box.x2 - box.x1, height: box.y2 - box.y1 }));
  return group;
}

// Above the box where there is room, and never past the picture's right edge.
function caption(text, box, image) {
  const node = element("span", {}, text);
  node.style.top = `max(0px, ${percent(box.y1, image.height)} - 18px)`;
  if (box.x1 < 0.7 * image.width) node.style.left = percent(box.x1, image.width);
  else node.style.right = percent(image.width - box.x2, image.width);
  return node;
}
