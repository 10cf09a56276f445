// The lines above describe the library: its arrays, the memory that it needs, and its files.

// By kerf_status.
const FAULTS = {
  1: "An argument is missing or out of range.",
  3: "The workspace is too small.",
  4: "The library was compiled for another batch size.",
  5: "The state is another library's. Call reset(), or assign a state of this one.",
  6: "The weights are damaged, or of another architecture.",
  7: "The self-test failed, so the library or its weights are damaged.",
  8: "An id, index or label is out of range, or an integer was divided by zero.",
  9: "A size is beyond its bound, or does not fit the model.",
};
const ALIGNMENT = 64, PAGE = 65536, STRING_BYTES = 16;

const product = (sizes) => sizes.reduce((x, y) => x * y, 1);
const spelled = (shape) => `[${shape.map((size) => size ?? "any").join(", ")}]`;
const isList = (x) => Array.isArray(x) || ArrayBuffer.isView(x);

// Flat elements, and their shape if the caller gave one or nested them.
function flattened(given, port) {
  if (given?.data !== undefined) return { data: given.data, shape: given.shape ?? given.dims };
  if (!isList(given)) return { data: [given] };
  if (!isList(given[0])) return { data: given, shape: given.shape };
  const shape = [], data = [];
  for (let inner = given; isList(inner); inner = inner[0]) shape.push(inner.length);
  const visit = (part, axis) => {
    if (isList(part) ? part.length !== shape[axis] : axis < shape.length)
      throw new RangeError(`The rows of the input "${port.name}" differ in length.`);
    if (axis === shape.length) data.push(part);
    else for (const inner of part) visit(inner, axis + 1);
  };
  visit(given, 0);
  return { data, shape };
}

// In the class that the library takes. A number that would change on the way is refused.
function converted(data, port) {
  const refuse = (element) => {
    throw new TypeError(`The input "${port.name}" takes ${port.dtype}, but got ${String(element)}.`);
  };
  if (port.array === "Array") return Array.from(data, (x) => (typeof x === "string" ? x : refuse(x)));
  const Elements = globalThis[port.array];
  if (data instanceof Elements && port.dtype !== "bool") return data;
  if (port.dtype.endsWith("float16")) refuse("no Uint16Array of their bits");
  const elements = new Elements(data.length);
  const isFloat = port.array.startsWith("Float"), isBig = port.array.startsWith("Big");
  for (let i = 0; i < data.length; ++i) {
    const x = typeof data[i] === "boolean" ? Number(data[i]) : data[i];
    if (typeof x !== "bigint" && !(isFloat ? typeof x === "number" : Number.isInteger(x))) refuse(x);
    elements[i] = isBig ? BigInt(x) : Number(x);
    if (!isFloat && (elements[i] != x || (port.dtype === "bool" && x > 1))) refuse(x);
  }
  return elements;
}

// The free sizes, and after them the batch. A flat array settles one that is still unknown.
function sizesOf(call, inputs) {
  const sizes = [...call.bounds.map(() => undefined), call.batch || undefined];
  const placesOf = (i) =>
    call.places[i].map((place, axis) => (axis === 0 && call.batch === 0 ? call.bounds.length : place));
  const shapeOf = (i) => placesOf(i).map((place, axis) => call.inputs[i].shape[axis] ?? sizes[place]);
  inputs.forEach(({ shape }, i) =>
    placesOf(i).forEach((place, axis) => place >= 0 && (sizes[place] ??= shape?.[axis])));
  for (let round = 0; round < inputs.length; ++round) {
    inputs.forEach(({ data }, i) => {
      const shape = shapeOf(i), known = shape.filter((size) => size !== undefined);
      if (known.length === shape.length - 1)
        sizes[placesOf(i)[shape.indexOf(undefined)]] = Math.floor(data.length / product(known)) || 0;
    });
  }
  inputs.forEach(({ data, shape }, i) => {
    const port = call.inputs[i], wanted = shapeOf(i);
    const takes = `The input "${port.name}" takes the shape ${spelled(port.shape)}`;
    if (shape !== undefined && (String(shape) !== String(wanted) || !shape.every(Number.isInteger)))
      throw new RangeError(`${takes}, but got ${spelled(shape)}.`);
    if (wanted.includes(undefined))
      throw new RangeError(`${takes}, so a length is not enough. Pass { data, shape }.`);
    call.places[i].forEach((place, axis) => {
      if (wanted[axis] > call.bounds[place])
        throw new RangeError(`Axis ${axis} of the input "${port.name}" has the size ${wanted[axis]}, which is beyond its bound of ${call.bounds[place]}.`);
    });
    if (data.length !== product(wanted)) throw new RangeError(`${takes}, but got ${data.length} elements.`);
  });
  return sizes;
}

function trainingStep() {
  if (LIBRARY.train === null) throw new Error("The library has no training step. Compile it with --train.");
  return LIBRARY.train;
}

// The memory holds the weights, the state, the workspace, and then the arrays of one call.
class Model {
  #exports; #next; #weights = [0, 0]; #state; #workspace; #workspaceBytes = 0;

  constructor(instance, weights) {
    this.#exports = instance.exports;
    this.#next = this.#exports.__heap_base.value;
    if (weights !== undefined) this.#weights = [this.#put(weights), weights.length];
    this.#state = this.#take(LIBRARY.stateBytes);
    this.#workspace = this.#take(0);
    this.#begin(LIBRARY.predict.bounds.length > 0 ? LIBRARY.leastWorkspaceBytes : LIBRARY.workspaceBytes);
    this.reset();
    const ports = (all) => all.map(({ name, dtype, shape }) => ({ name, dtype, shape: [...shape] }));
    this.inputs = ports(LIBRARY.predict.inputs);
    this.outputs = ports(LIBRARY.predict.outputs);
    this.classNames = [...(LIBRARY.classNames ?? [])];
  }

  predict(...inputs) {
    const outputs = this.#run(LIBRARY.predict, "", inputs);
    return outputs.length === 1 ? outputs[0] : outputs;
  }

  train(...inputs) {
    const logs = this.#run(trainingStep(), "_training", inputs);
    return Object.fromEntries(logs.map((log, i) => [LIBRARY.train.outputs[i].name, log[0]]));
  }

  setLearningRate(rate) {
    trainingStep();
    this.#call("set_learning_rate", this.#workspace, this.#state, rate);
  }

  reset() { this.#call("reset", this.#workspace, this.#state); }

  selfTest() {
    this.#begin(LIBRARY.workspaceBytes);
    this.#call("self_test", this.#workspace, this.#take(LIBRARY.selfTestBytes));
  }

  get state() { return this.#view(Uint8Array, this.#state, LIBRARY.stateBytes).slice(); }

  set state(bytes) {
    const own = this.#view(Uint8Array, this.#state, LIBRARY.stateBytes);
    const hasOwnHead = own.subarray(0, 16).every((byte, i) => byte === bytes[i]);
    if (bytes.length !== own.length || !hasOwnHead) throw new Error("The state is another library's.");
    own.set(bytes);
  }

  #call(name, ...parameters) {
    const status = this.#exports[`${LIBRARY.prefix}_${name}`](...parameters);
    if (status !== 0) throw new Error(FAULTS[status]);
  }

  // Forgets the last call's arrays, and grows the workspace if it has fewer bytes. Growing checks
  // the weights again, and so it doubles.
  #begin(bytes) {
    if (bytes > this.#workspaceBytes)
      bytes = Math.max(bytes, Math.min(2 * this.#workspaceBytes, LIBRARY.workspaceBytes));
    this.#next = this.#workspace;
    this.#take(Math.max(bytes, this.#workspaceBytes));
    if (bytes <= this.#workspaceBytes) return;
    this.#call("init_with_weights", this.#workspace, bytes, ...this.#weights);
    this.#workspaceBytes = bytes;
  }

  #take(bytes) {
    const { memory } = this.#exports, start = Math.ceil(this.#next / ALIGNMENT) * ALIGNMENT;
    this.#next = start + bytes;
    if (this.#next > memory.buffer.byteLength) memory.grow(Math.ceil((this.#next - memory.buffer.byteLength) / PAGE));
    return start;
  }

  // It lasts until the memory grows.
  #view(Elements, address, length) { return new Elements(this.#exports.memory.buffer, address, length); }

  #put(elements) {
    if (Array.isArray(elements)) {
      const encoder = new TextEncoder(), texts = elements.map((text) => encoder.encode(text));
      return this.#put(Uint32Array.from(texts.flatMap((text) => [this.#put(text), 0, text.length, 0])));
    }
    const address = this.#take(elements.byteLength);
    this.#view(Uint8Array, address, elements.byteLength)
      .set(new Uint8Array(elements.buffer, elements.byteOffset, elements.byteLength));
    return address;
  }

  #get(port, address, length) {
    if (port.array !== "Array") return this.#view(globalThis[port.array], address, length).slice();
    const words = this.#view(Uint32Array, address, 4 * length), decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    return Array.from({ length }, (_, i) => decoder.decode(this.#view(Uint8Array, words[4 * i], words[4 * i + 2])));
  }

  #run(call, suffix, given) {
    if (given.length !== call.inputs.length)
      throw new TypeError(`The call takes ${call.inputs.length} arrays, but got ${given.length}.`);
    const inputs = given.map((x, i) => flattened(x, call.inputs[i]));
    const sizes = BigInt64Array.from(sizesOf(call, inputs), BigInt), batch = sizes.at(-1);
    const words = call.outputs.reduce((count, port) => count + port.shape.length, 1);
    let table, report;
    const reported = () => Array.from(this.#view(BigInt64Array, report, words), Number);
    const shapes = (numbers = reported().slice(1)) => call.outputs.map((port) => numbers.splice(0, port.shape.length));
    // The second round follows a larger workspace, which takes the place of the first's arrays.
    for (let bytes = 0; table === undefined || bytes > this.#workspaceBytes; bytes = reported()[0]) {
      this.#begin(bytes);
      table = this.#put(sizes);
      report = this.#take(8 * words);
      this.#call(`measure${suffix}`, batch, table, report);
    }
    const outputs = shapes().map((shape, i) =>
      this.#take(product(shape) * (globalThis[call.outputs[i].array].BYTES_PER_ELEMENT ?? STRING_BYTES)));
    const addresses = inputs.map(({ data }, i) => this.#put(converted(data, call.inputs[i])));
    const lists = [addresses, outputs].map((list) => this.#put(Uint32Array.from(list)));
    this.#call(`run${suffix}_sized`, this.#workspace, this.#state, batch, table, ...lists, report);
    return shapes().map((shape, i) =>
      Object.defineProperty(this.#get(call.outputs[i], outputs[i], product(shape)), "shape", { value: shape }));
  }
}

async function bytesOf(source) {
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source)) {
    const { readFile } = await import(/* webpackIgnore: true */ /* @vite-ignore */ "node:fs/promises");
    return readFile(/^file:/.test(source) ? new URL(source) : source);
  }
  const response = await fetch(source);
  if (!response.ok) throw new Error(`Cannot fetch ${source}: status ${response.status}.`);
  return new Uint8Array(await response.arrayBuffer());
}

export async function load(files = {}) {
  const beside = BESIDE();
  if (files.weights !== undefined && beside.weights === undefined)
    throw new Error("The library holds its own weights. To take others, compile it with --external-weights.");
  const wasm = files.wasm ?? beside.wasm, weights = files.weights ?? beside.weights;
  const [module, bytes] = await Promise.all([
    wasm instanceof WebAssembly.Module ? wasm : bytesOf(wasm).then(WebAssembly.compile),
    weights === undefined ? undefined : bytesOf(weights),
  ]);
  if (WebAssembly.Module.customSections(module, LIBRARY.section).length === 0)
    throw new Error("The .wasm and the .mjs are of different models. Serve both anew, and clear any cache.");
  return new Model(await WebAssembly.instantiate(module), bytes);
}
