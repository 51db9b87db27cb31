"use strict";
// Everything from the run enters the page as textContent, so it stays text.
const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);
const last = run.frames.length - 1;
const problems = run.frames.flatMap((frame, index) => (frame.tone === "plain" ? [] : [index]));
const SMALLEST_SCALE = 0.75; // a larger graph scrolls, unless it is zoomed out
let current = 0, shownFile = null, timer = null, zoomed = false;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function showFile(file) {
  const visits = new Map();
  run.frames.forEach((frame, index) => {
    if (frame.file === file) visits.set(frame.line, [...(visits.get(frame.line) ?? []), index]);
  });
  byId("file").textContent = run.files[file].name;
  byId("lines").replaceChildren();
  run.files[file].lines.forEach((pieces, index) => {
    const code = pieces.map(([text, colour]) => element("span", `c${colour}`, text));
    const line = element("div", "line", element("span", "number", index + 1),
      element("span", "code", ...code, element("span", "note")), element("span", "mark"));
    const steps = visits.get(index + 1);
    if (steps) line.onclick = () => go(steps.find((step) => step > current) ?? steps[0]);
    byId("lines").append(line);
  });
  shownFile = file;
}

function showSource(frame) {
  byId("source").hidden = (frame.file ?? shownFile) === null;
  if (frame.file !== null && frame.file !== shownFile) showFile(frame.file);
  const room = byId("lines").clientWidth - 160; // beside a longer line, a mark is only its glyph
  [...byId("lines").children].forEach((line, index) => {
    const [mark, role] = frame.marks[index + 1] ?? ["", ""];
    const isCurrent = index + 1 === frame.line;
    line.className = ["line", role, line.onclick && "visited", isCurrent && "current"].filter(Boolean).join(" ");
    const used = 7.6 * run.files[frame.file ?? shownFile].lines[index].reduce((sum, [text]) => sum + text.length, 0);
    line.lastChild.title = mark;
    line.lastChild.textContent = frame.notes[index + 1] ? "" : used < room ? mark : mark.slice(0, 1);
    line.querySelector(".note").textContent = (frame.notes[index + 1] ?? []).map((note) => note.join(" ")).join("\n");
    if (isCurrent) line.scrollIntoView({ block: "nearest" });
  });
}

function showDrawings(frame) {
  document.querySelectorAll(".shown").forEach((sprite) => sprite.classList.remove("shown"));
  const now = ["aside", "stage"].flatMap((name) => frame[name].map((number) => byId(name + number)));
  now.forEach((sprite) => sprite.classList.add("shown"));
  const active = byId("stage" + frame.active.at(-1));
  if (!active) return;
  const view = byId("stage-view"), box = active.getBoundingClientRect(), room = view.getBoundingClientRect();
  if (box.top < room.top || box.bottom > room.bottom) view.scrollTop += box.top + box.height / 2 - room.top - room.height / 2;
  if (box.left < room.left || box.right > room.right) view.scrollLeft += box.left + box.width / 2 - room.left - room.width / 2;
}

function fit() {
  const view = byId("stage-view"), svg = view.querySelector("svg");
  const { width, height } = svg.viewBox.baseVal;
  const whole = Math.min(1.6, (view.offsetWidth - 20) / width, (view.offsetHeight - 4) / height);
  const usual = Math.max(whole, SMALLEST_SCALE);
  const scale = !zoomed ? usual : whole < usual ? whole : Math.max(4 / 3, 1.5 * whole);
  svg.style.width = `${width * scale}px`;
  svg.style.height = `${height * scale}px`;
}

function show(index) {
  current = Math.max(0, Math.min(last, index));
  const frame = run.frames[current];
  byId("caption").textContent = frame.caption;
  byId("said").className = frame.tone;
  byId("said").replaceChildren(...frame.said.map((part, n) => (n % 2 ? element("code", "", part) : part)));
  byId("reasons").replaceChildren(...frame.reasons.flatMap(([title, text]) => [element("dt", "", title), element("dd", "", title ? text : element("code", "", text))]));
  byId("output").textContent = run.output.slice(0, frame.printed).join("");
  byId("printed").hidden = !frame.printed;
  byId("printed").scrollTop = byId("printed").scrollHeight;
  byId("slider").value = current;
  byId("slider").setAttribute("aria-valuetext", `step ${frame.step}`);
  showSource(frame);
  showDrawings(frame);
  if (current === last) pause();
}

function go(index) {
  pause();
  show(index);
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  if (timer) return pause();
  if (current === last) show(0);
  timer = setInterval(() => show(current + 1), 1500);
  byId("play").textContent = "Pause";
}

const actions = {
  back: () => go(current - 1),
  next: () => go(current + 1),
  play,
  problem: () => go(problems.find((index) => index > current) ?? problems[0] ?? current),
  zoom: () => { zoomed = !zoomed; fit(); show(current); },
};
const keys = {
  ArrowLeft: actions.back, ArrowRight: actions.next, PageUp: actions.back, PageDown: actions.next,
  Home: () => go(0), End: () => go(last), " ": play, n: actions.problem, z: actions.zoom,
  p: () => go(problems.findLast((index) => index < current) ?? problems.at(-1) ?? current),
};

for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
byId("problem").disabled = !problems.length;
byId("slider").max = last;
byId("slider").oninput = (event) => go(Number(event.target.value));
for (const index of problems) {
  const tone = run.frames[index].tone;
  const tick = element("span", tone, { pending: "△", found: "▲", error: "✖" }[tone]);
  tick.style.left = `${(100 * index) / (last || 1)}%`;
  tick.onclick = () => go(index);
  byId("ticks").append(tick);
}
addEventListener("keydown", (event) => {
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  const pressesButton = event.key === " " && event.target.tagName === "BUTTON";
  if (!action || pressesButton || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
addEventListener("resize", fit);

function openLinkedStep() {
  const linked = run.frames.findIndex((frame) => `#${frame.step}` === location.hash);
  go(linked < 0 ? run.start : linked);
}
addEventListener("hashchange", openLinkedStep);
fit();
openLinkedStep();
