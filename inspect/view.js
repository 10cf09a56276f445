// The behaviour of view.html. Users' text reaches the page through textContent alone.
"use strict";

const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const scopesOf = new WeakMap();  // For each element that can be picked.
let picked = null;  // A name scope, as the IR spells it.

function add(parent, tag, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  return parent.appendChild(element);
}

function pickable(element, scopes) {
  scopesOf.set(element, scopes);
  element.classList.add("pickable");
  return element;
}

const isWithin = (scope, outer) => scope === outer || scope.startsWith(outer + "/");

// Gives the number of the innermost layer that a scope is within, or -1.
function layerFinder(key) {
  const numbers = new Map(data.layers.map((layer, i) => [layer[key], i]).reverse());
  return (scope) => {
    while (!numbers.has(scope) && scope.includes("/")) scope = scope.slice(0, scope.lastIndexOf("/"));
    return numbers.get(scope) ?? -1;
  };
}
const layerOf = layerFinder("scope"), layerNamed = layerFinder("name");
const largest = (numbers) => numbers.reduce((x, y) => Math.max(x, y), 0);
const shortName = (name) => name.startsWith(data.name + "/") ? name.slice(data.name.length + 1) : name;
const megabytes = (bytes) => `${(bytes / 1e6).toPrecision(3)} MB`;

// The layer graph, with its camera.

const svg = $("#graph").appendChild(new DOMParser().parseFromString(data.svg, "image/svg+xml").documentElement);
const {x: left, y: upper, width: wholeWidth, height: wholeHeight} = svg.viewBox.baseVal;
const nodes = data.layers.map((layer, i) => pickable(svg.getElementById(`n${i}`), [layer.scope]));
const camera = {x: 0, y: 0, scale: 1};
const boxes = new Map([...svg.children].map((element) => [element, element.getBBox()]));

function look(change) {
  Object.assign(camera, change);
  const width = $("#graph").clientWidth / camera.scale, height = $("#graph").clientHeight / camera.scale;
  svg.setAttribute("viewBox", [camera.x - width / 2, camera.y - height / 2, width, height].join(" "));
  // Each move lays out all that is shown, which is slow for thousands of layers.
  for (const [element, box] of boxes) {
    const isFar = Math.abs(box.y + box.height / 2 - camera.y) > height + box.height / 2;
    if (isFar !== element.hasAttribute("hidden")) element.toggleAttribute("hidden");
  }
}

// The place under the pointer stays there.
function zoom(factor, pointer) {
  const scale = Math.min(Math.max(camera.scale * factor, 0.001), 8);
  const at = pointer ? inGraph(pointer.clientX, pointer.clientY) : camera;
  const ratio = camera.scale / scale;
  look({scale, x: at.x + (camera.x - at.x) * ratio, y: at.y + (camera.y - at.y) * ratio});
}

const inGraph = (x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());

function lookAt(node) {
  const {x, y, width, height} = boxes.get(node);
  look({x: x + width / 2, y: y + height / 2, scale: Math.max(camera.scale, 1)});
}

$("#graph").onwheel = (event) => {
  event.preventDefault();
  zoom(Math.exp(-event.deltaY / 400), event);
};
$("#graph").onpointermove = ({buttons, movementX, movementY}) => {
  if (buttons) look({x: camera.x - movementX / camera.scale, y: camera.y - movementY / camera.scale});
};
$("#zoom-in").onclick = () => zoom(1.5);
$("#zoom-out").onclick = () => zoom(1 / 1.5);
$("#fit").onclick = () => look({
  x: left + wholeWidth / 2,
  y: upper + wholeHeight / 2,
  scale: 0.95 * Math.min($("#graph").clientWidth / wholeWidth, $("#graph").clientHeight / wholeHeight),
});
window.onresize = () => look({});

// The three tabs.

function fillKernels() {
  const {kernels} = data.profile;
  const slowest = largest(kernels.map((kernel) => kernel.ms));
  const layerTimes = data.layers.map(() => 0);
  const rows = $("tbody");
  kernels.forEach((kernel, i) => {
    const row = pickable(add(rows, "tr"), data.kernel_scopes[i]);
    add(row, "td", kernel.ms.toFixed(slowest < 0.1 ? 5 : 3)).style.background =
        `rgba(var(--heat), ${0.6 * kernel.ms / slowest})`;
    add(row, "td", `${(100 * kernel.share).toFixed(1)}%`);
    add(row, "td", kernel.flops ? kernel.gflops_per_second.toFixed(0) : "");
    add(row, "td", shortName(kernel.layer)).style.paddingLeft = `${10 + 16 * kernel.depth}px`;
    for (const text of [kernel.ops, kernel.implementation, kernel.result]) add(row, "td", text);
    const layer = layerNamed(kernel.layer);
    if (layer >= 0) layerTimes[layer] += kernel.ms;
  });
  const hottest = largest(layerTimes) || 1;
  nodes.forEach((node, i) => node.style.setProperty("--share", `${60 * layerTimes[i] / hottest}%`));
}

// In blocks, which the browser lays out only as they come into sight.
async function fillIr() {
  const LINES_PER_BLOCK = 200;
  const {deflated} = data.stages.findLast((stage, i) => stage.deflated && i <= $("#stage").selectedIndex);
  const bytes = new Blob([Uint8Array.from(atob(deflated), (c) => c.charCodeAt(0))]);
  const text = await new Response(bytes.stream().pipeThrough(new DecompressionStream("deflate"))).text();
  $("#ir").replaceChildren();
  let block;
  text.split("\n").forEach((line, i) => {
    if (i % LINES_PER_BLOCK === 0) block = add($("#ir"), "article");
    const scope = / @"((?:[^"\\]|\\.)*)"/.exec(line);
    const element = add(block, "div", line);
    if (scope) pickable(element, [scope[1]]);
  });
}

// Returns the arena's size.
function fillArena() {
  const steps = largest(data.buffers.map((buffer) => buffer.last + 1)) || 1;
  const bytes = largest(data.buffers.map((buffer) => buffer.offset + buffer.bytes));
  $("#axes").textContent = `${steps} steps from left to right, and ${megabytes(bytes)} from the bottom up.`;
  const chart = $("#arena svg");
  for (const buffer of data.buffers) {
    const box = pickable(add(chart, "rect"), buffer.scopes);
    const shares = {
      x: buffer.first / steps,
      width: (buffer.last + 1 - buffer.first) / steps,
      y: 1 - (buffer.offset + buffer.bytes) / bytes,
      height: buffer.bytes / bytes,
    };
    for (const [name, share] of Object.entries(shares)) box.setAttribute(name, `${100 * share}%`);
    add(box, "title", `${buffer.title}: ${megabytes(buffer.bytes)}`);
  }
  return bytes;
}

async function showTab(name) {
  for (const tab of document.querySelectorAll("[data-tab]")) {
    tab.setAttribute("aria-selected", tab.dataset.tab === name);
    $(`#${tab.dataset.tab}`).hidden = tab.dataset.tab !== name;
  }
  $("#stage").hidden = name !== "ir";
  if (name === "ir") await fillIr();
  highlight(true);
}

// Picking and searching.

function highlight(scroll) {
  for (const element of document.querySelectorAll(".pickable")) {
    const isPicked = picked !== null && scopesOf.get(element).some((scope) => isWithin(scope, picked));
    element.classList.toggle("picked", isPicked);
  }
  if (scroll) $("section:not([hidden]) .picked")?.scrollIntoView({block: "center", inline: "start"});
}

function pick(layer, scroll) {
  const {name, scope} = data.layers[layer];
  picked = scope;
  highlight(scroll);
  $("#remarks").replaceChildren();
  add($("#remarks"), "b", shortName(name));
  if (!$("#kernels .picked")) {
    add($("#remarks"), "p", "No kernel runs it: it moves no data, or was folded into its neighbours.");
  }
  const texts = data.remarks.filter((remark) => isWithin(remark.scope, scope)).map(({text}) => text);
  for (const text of new Set(texts)) add($("#remarks"), "p", text);
}

document.onclick = ({target}) => {
  if (target.dataset.tab) return showTab(target.dataset.tab);
  const element = target.closest(".pickable");
  const layer = element ? scopesOf.get(element).map(layerOf).find((found) => found >= 0) : undefined;
  if (layer === undefined) return;
  const isNode = svg.contains(element);
  pick(layer, isNode);
  if (!isNode) lookAt(nodes[layer]);
};

// Enter goes on to the next match.
let matches = [], current = 0;
function showMatch() {
  $("#count").textContent = !$("#search").value ? "" : matches.length ? `${current + 1} of ${matches.length}` : "none";
  if (!matches.length) return;
  pick(matches[current], true);
  lookAt(nodes[matches[current]]);
}
$("#search").oninput = () => {
  const wanted = $("#search").value.toLowerCase();
  const has = (i) => (shortName(data.layers[i].name) + nodes[i].textContent).toLowerCase().includes(wanted);
  matches = wanted ? [...nodes.keys()].filter(has) : [];
  const found = new Set(matches);
  nodes.forEach((node, i) => node.classList.toggle("found", found.has(i)));
  current = 0;
  showMatch();
};
$("#search").onkeydown = ({key}) => {
  if (key !== "Enter" || !matches.length) return;
  current = (current + 1) % matches.length;
  showMatch();
};

$("#theme").onclick = () => document.documentElement.classList.toggle("dark");
document.documentElement.classList.toggle("dark", matchMedia("(prefers-color-scheme: dark)").matches);
for (const {name, ms} of data.stages) add($("#stage"), "option", ms ? `${name} (${ms.toFixed(1)} ms)` : name);
$("#stage").selectedIndex = data.stages.length - 1;
$("#stage").onchange = () => showTab("ir");
document.title = $("#name").textContent = data.name;
fillKernels();
$("#summary").textContent = `${nodes.length} layers, ${data.profile.kernels.length} kernels, ` +
    `${data.profile.ms.toPrecision(3)} ms, ${megabytes(fillArena())} of arena`;
showTab("kernels");
look({y: upper + $("#graph").clientHeight / 2});
