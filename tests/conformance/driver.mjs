// Runs ./model.mjs on a JSON list of { data, shape }, and prints its outputs so. Numbers are spelled
// as strings, since JSON has no NaN and no 64-bit integer.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL("model.mjs"));
const model = await load();
model.selfTest();
const inputs = JSON.parse(readFileSync(0, "utf-8")).map(({ data, shape }, i) => {
  const { dtype } = model.inputs[i];
  const number = (text) => (dtype.endsWith("int64") && /^-?\d+$/.test(text) ? BigInt(text) : Number(text));
  return { data: dtype === "string" ? data : data.map(number), shape };
});
const outputs = [model.predict(...inputs)].flatMap((y) => (model.outputs.length > 1 ? y : [y]));
console.log(JSON.stringify(outputs.map((y) => ({ data: Array.from(y, String), shape: y.shape }))));
