import { openDetector } from "./detector.js";

const status = document.querySelector("[role=status]");
let detector;
let queue = Promise.resolve(); // onnxruntime-web runs one call at a time

async function load(file) {
  try {
    detector = await openDetector(new Uint8Array(await file.arrayBuffer()));
    status.textContent = `Using ${file.name}.`;
  } catch (error) {
    detector = undefined;
    status.textContent = `${file.name}: ${error.message}`;
  }
}

async function score(file) {
  let cells;
  try {
    if (!detector) throw new Error("Drop a detector first.");
    const { isOod, pValue, score, className } = await detector.detect(file);
    cells = [isOod ? "OOD" : "ok", pValue.toFixed(4), score.toFixed(4), className];
  } catch (error) {
    cells = ["error", "", "", error.message];
  }
  const row = document.querySelector("tbody").insertRow();
  row.className = cells[0];
  row.insertCell().append(Object.assign(new Image(), { src: URL.createObjectURL(file), alt: "" }));
  for (const text of [file.name, ...cells]) row.insertCell().textContent = text;
}

function take([...files]) {
  const isModel = (file) => file.name.endsWith(".onnx");
  for (const file of files.filter(isModel)) queue = queue.then(() => load(file));
  for (const file of files.filter((file) => !isModel(file))) queue = queue.then(() => score(file));
}

document.querySelector("input").addEventListener("change", (event) => take(event.target.files));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer.files);
});
