import { openDetector } from "./detector.js";
import { openImage } from "./image.js";

const status = document.querySelector("[role=status]");
const alert = document.querySelector("[role=alert]");
const input = document.querySelector("input");
const rows = [];
let detector;
let detectorName;
let queue = Promise.resolve(); // onnxruntime-web runs one call at a time

async function load(file) {
  alert.textContent = "";
  try {
    const opened = await openDetector(file, (text) => (status.textContent = text));
    await detector?.close();
    [detector, detectorName] = [opened, file.name];
  } catch (error) {
    alert.textContent = `${file.name}: ${error.message}`;
    return;
  } finally {
    status.textContent = detector ? `Using ${detectorName}.` : "No detector yet.";
  }
  // A verdict of the earlier detector must not stand under this one's name.
  for (const row of rows) show(row, "waiting", { verdict: "Waiting for its turn." });
  for (const row of rows) await score(row);
}

function show({ item }, state, texts) {
  item.className = state;
  for (const part of ["verdict", "class", "figures"]) item.querySelector(`.${part}`).textContent = texts[part] ?? "";
}

async function score(row) {
  try {
    const image = await openImage(row.file);
    drawThumbnail(row.item.querySelector("canvas"), image.canvas);
    if (!detector) return show(row, "waiting", { verdict: "Waiting for a detector." });
    const { isOod, reason, pValue, score, className } = await detector.detect(image);
    show(row, isOod ? "flagged" : "accepted", {
      verdict: isOod ? `Flagged: ${reason}` : "Accepted",
      class: className,
      figures: `p-value ${pValue.toFixed(4)}, score ${score.toFixed(4)}`,
    });
  } catch (error) {
    show(row, "error", { verdict: error.message });
  }
}

function drawThumbnail(thumbnail, canvas) {
  const scale = 144 / Math.max(canvas.width, canvas.height);
  [thumbnail.width, thumbnail.height] = [canvas.width, canvas.height].map((side) => Math.ceil(side * scale));
  thumbnail.getContext("2d").drawImage(canvas, 0, 0, thumbnail.width, thumbnail.height);
}

function addRow(file) {
  const row = { file, item: document.querySelector("template").content.firstElementChild.cloneNode(true) };
  row.item.querySelector(".name").textContent = file.name;
  show(row, "waiting", { verdict: "Waiting for its turn." });
  return row;
}

function take([...files]) {
  const isModel = (file) => /\.onnx$/i.test(file.name);
  const added = files.filter((file) => !isModel(file)).map(addRow);
  // The newest come first, so that they are in view on a phone.
  document.querySelector("ul").prepend(...added.map((row) => row.item));
  queue = queue.then(async () => {
    for (const file of files.filter(isModel)) await load(file);
    rows.unshift(...added);
    for (const row of added) await score(row);
  });
}

input.addEventListener("change", () => {
  take(input.files);
  input.value = ""; // or choosing the same files again would be no change
});
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault();
  take(event.dataTransfer.files);
});
