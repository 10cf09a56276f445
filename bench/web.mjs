// Predicts on "input.bin" with ./model.mjs for two seconds after one to warm up. It writes the answer
// to "output.bin", and prints the median milliseconds.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const model = await (await import(pathToFileURL("model.mjs"))).load();
const bytes = Uint8Array.from(readFileSync("input.bin")).buffer;
const x = model.inputs[0].dtype === "int32" ? new Int32Array(bytes) : new Float32Array(bytes);
writeFileSync("output.bin", model.predict(x));
const times = [];
for (const start = performance.now(); performance.now() < start + 3000; ) {
  const before = performance.now();
  model.predict(x);
  if (before > start + 1000) times.push(performance.now() - before);
}
console.log(times.sort((a, b) => a - b)[times.length >> 1]);
