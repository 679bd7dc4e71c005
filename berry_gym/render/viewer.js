"use strict";
// All that comes from the episode is set as text, never as HTML.
const element = (id) => document.getElementById(id);
const { world, frames, steps } = JSON.parse(element("episode").textContent);
const slider = element("slider");
const TICK_MS = 150;
let timer = null;

function image(source) {
  const loaded = new Image();
  loaded.onload = () => show(slider.valueAsNumber);
  loaded.src = source;
  return loaded;
}
const tiles = new Map(world ? world.kinds.map(([kind, source]) => [kind, image(source)]) : []);
const living = world ? world.living.map(image) : [];
const dead = world && image(world.dead);

function objectsAt(tick) {
  const cells = new Map();
  for (const frame of frames.slice(0, tick + 1)) {
    for (const [x, y] of frame.gone) cells.delete(`${x},${y}`);
    for (const object of frame.new) cells.set(`${object[0]},${object[1]}`, object);
  }
  return cells.values();
}

function drawMap(tick) {
  const canvas = element("map");
  const [columns, rows] = frames[tick].size;
  const size = Math.max(1, Math.min(96, Math.floor(840 / Math.max(columns, rows))));
  canvas.width = columns * size;
  canvas.height = rows * size;
  const pen = canvas.getContext("2d");
  pen.fillStyle = world.floor;
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = world.line;
  for (let x = 1; x < columns && size >= 8; x++) pen.fillRect(x * size, 0, 1, canvas.height);
  for (let y = 1; y < rows && size >= 8; y++) pen.fillRect(0, y * size, canvas.width, 1);

  for (const [x, y, kind, marks] of objectsAt(tick)) {
    pen.fillStyle = world.glow;
    if (frames[tick].lit.includes(kind)) pen.fillRect(x * size, y * size, size, size);
    pen.drawImage(tiles.get(kind), x * size, y * size, size, size);
    for (const place of marks.map((mark) => world.marks.indexOf(mark))) {
      pen.beginPath();
      pen.arc((x + 0.14 + (place % 4) / 4) * size, (y + 0.86 - Math.floor(place / 4) / 4) * size, size / 11, 0, 7);
      pen.fillStyle = "#fff";
      pen.fill();
      pen.stroke();
    }
  }
  frames[tick].bodies.forEach(([x, y, heading], number) => {
    pen.save();
    pen.translate((x + 0.5) * size, (y + 0.5) * size);
    pen.rotate((heading * Math.PI) / 2);
    pen.drawImage(heading === null ? dead : living[number % living.length], -size / 2, -size / 2, size, size);
    pen.restore();
  });

  // Shade what the first body cannot see.
  const [ownX, ownY] = frames[tick].bodies[0];
  pen.fillStyle = "rgb(35 37 43 / 0.35)";
  for (let y = 0; y < rows; y++) {
    const reach = world.vision - Math.abs(y - ownY);
    const [from, to] = reach < 0 ? [0, 0] : [Math.max(0, ownX - reach), ownX + reach + 1];
    pen.fillRect(0, y * size, from * size, size);
    pen.fillRect(to * size, y * size, canvas.width, size);
  }
}

function addFact(heading, value) {
  const term = document.createElement("dt");
  const detail = document.createElement("dd");
  term.textContent = heading;
  detail.textContent = Array.isArray(value) ? value.join("\n") : value;
  detail.className = Array.isArray(value) ? "lines" : "";
  element("facts").append(term, detail);
}

function show(tick) {
  slider.value = tick;
  tick = slider.valueAsNumber;
  const { status, picture } = frames[tick];
  const step = steps[tick];
  const short = (number) => (number === null ? "not finite" : +number.toFixed(3));
  element("count").textContent = step ? `step ${tick + 1} of ${steps.length}` : "end of episode";
  if (world) drawMap(tick);
  if (picture) element("picture").src = picture;
  element("facts").replaceChildren();
  if (status) addFact("Status", status);
  if (step) {
    addFact("Action", step.action);
    addFact("Reward", `${short(step.reward)} (total so far: ${short(step.total)})`);
    for (const [heading, value] of step.reasons) addFact(heading, value);
  } else {
    addFact("Reward", `${short(steps.at(-1).total)} in total`);
    pause();
  }
}

function pause() {
  clearInterval(timer);
  timer = null;
  element("play").textContent = "Play";
}

function stepBy(ticks) {
  pause();
  show(slider.valueAsNumber + ticks);
}

element("play").onclick = () => {
  if (timer !== null) return pause();
  if (slider.valueAsNumber === steps.length) show(0);
  timer = setInterval(() => show(slider.valueAsNumber + 1), TICK_MS);
  element("play").textContent = "Pause";
};
element("back").onclick = () => stepBy(-1);
element("forward").onclick = () => stepBy(1);
slider.oninput = () => stepBy(0);
slider.max = steps.length;
element("map").hidden = !world;
element("picture").hidden = !frames[0].picture;
for (const [kind, tile] of tiles) {
  const entry = document.createElement("span");
  entry.append(tile.cloneNode(), kind);
  element("key").append(entry);
}
if (world) element("key").append(`${world.name}. The agent cannot see the shaded cells.`);
show(0);
