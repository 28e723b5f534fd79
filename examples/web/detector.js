import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { pixelsOf } from "./image.js";
import { fit } from "./resize.js";

const ENGINE = new URL("./node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm", import.meta.url);
const CHECKSUM_BYTES = 80;
const DAMAGED = "This file is cut off or damaged, or is no ONNX model. Copy NAME.ood.onnx again.";

// onnxruntime-web does not expose a model's metadata. It is field 14 of the ONNX message.
function readMetadata(bytes) {
  const metadata = {};
  const reader = protobuf.Reader.create(bytes);
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (tag >>> 3 === 14) {
      const entry = protobuf.Reader.create(reader.bytes());
      const next = () => (entry.uint32(), entry.string());
      metadata[next().replace("ood.", "")] = next();
    } else {
      reader.skipType(tag & 7);
    }
  }
  return metadata;
}

async function matchesChecksum(bytes, expected) {
  // Files of format version 1 have none, and a page that is neither local nor HTTPS cannot hash.
  if (!expected || !crypto.subtle) return true;
  const digest = await crypto.subtle.digest("SHA-256", bytes.subarray(0, -CHECKSUM_BYTES));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("") === expected;
}

async function downloadEngine(say) {
  say("Downloading onnxruntime, which is about 15 MB and is needed only once…");
  try {
    const response = await fetch(ENGINE);
    if (!response.ok) throw new Error(response.statusText);
    let received = 0;
    const count = (chunk, controller) => {
      received += chunk.length;
      say(`Downloading onnxruntime: ${(received / 1e6).toFixed(1)} of about 15 MB…`);
      controller.enqueue(chunk);
    };
    return await new Response(response.body.pipeThrough(new TransformStream({ transform: count }))).arrayBuffer();
  } catch {
    throw new Error("onnxruntime could not be downloaded. Check the connection, and choose the detector again.");
  }
}

// `say` is given a line of text for each step, since the first detector takes a while to open.
export async function openDetector(file, say) {
  let bytes, metadata;
  try {
    bytes = new Uint8Array(await file.arrayBuffer());
    metadata = readMetadata(bytes);
  } catch {
    throw new Error(DAMAGED);
  }
  if (!bytes.length || !(await matchesChecksum(bytes, metadata.sha256))) throw new Error(DAMAGED);
  if (!metadata.scorer || metadata.input !== "image") {
    throw new Error("This is not a standalone image detector. Choose NAME.ood.onnx, which calibration writes.");
  }
  if (metadata.arithmetic) {
    throw new Error("This file holds only in OpenVINO. Calibrate again with --device cpu.");
  }
  ort.env.wasm.wasmBinary ??= await downloadEngine(say);
  say(`Opening ${file.name}…`);
  const session = await ort.InferenceSession.create(bytes).catch((error) => {
    throw new Error(`onnxruntime cannot open it (${error.message}). Copy it again.`);
  });
  const reasons = JSON.parse(metadata.reasons ?? "[]");
  const classes = JSON.parse(metadata.classes);
  const frameSize = JSON.parse(metadata.frame_size);

  async function detect(opened) {
    if (JSON.parse(metadata.bit_depth ?? "null") && opened.hasSixteenBits) {
      throw new Error("A browser drops the low bits of a 16-bit image. Scale it to 8 bits first.");
    }
    let image = pixelsOf(opened, +metadata.channels, metadata.frame_bgr === "true");
    if (!frameSize.length) {
      image = fit(image, metadata);
    } else if (image.width !== frameSize[0] || image.height !== frameSize[1]) {
      throw new Error(
        `This detector takes ${frameSize.join("x")} frames, not ${image.width}x${image.height}. ` +
          "For other sizes, calibrate without --frame-size.",
      );
    }
    const shape = [1, image.height, image.width, image.channels];
    const outputs = await session.run({ image: new ort.Tensor("uint8", Uint8Array.from(image.data), shape) });
    const first = (name) => Number(outputs[name].data[0]);
    return {
      className: classes[first("label")],
      score: first("score"),
      pValue: first("p_value"),
      isOod: Boolean(first("is_ood")),
      reason: outputs.reason ? reasons[first("reason")] : "unfamiliar",
    };
  }
  return { detect, close: () => session.release() };
}
