import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";
import { fit } from "./resize.js";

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

async function decode(file, channels, bgr) {
  // Without colour management, as Pillow decodes it, and with transparency over white.
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" });
  const { width, height } = bitmap;
  const canvas = new OffscreenCanvas(width, height).getContext("2d");
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(bitmap, 0, 0);
  const rgba = canvas.getImageData(0, 0, width, height).data;
  const data = new Uint8ClampedArray(width * height * channels);
  for (let i = 0; i < width * height; i++) {
    const [r, g, b] = [rgba[4 * i], rgba[4 * i + 1], rgba[4 * i + 2]];
    data.set(channels === 1 ? [0.299 * r + 0.587 * g + 0.114 * b] : bgr ? [b, g, r] : [r, g, b], i * channels);
  }
  return { data, width, height, channels };
}

async function isSixteenBitPng(file) {
  const header = new Uint8Array(await file.slice(0, 25).arrayBuffer());
  return new TextDecoder().decode(header.slice(1, 4)) === "PNG" && header[24] === 16;
}

export async function openDetector(bytes) {
  const session = await ort.InferenceSession.create(bytes);
  const metadata = readMetadata(bytes);
  if (!metadata.scorer || metadata.input !== "image") {
    throw new Error("This is not a standalone image detector. Use NAME.ood.onnx.");
  }
  const classes = JSON.parse(metadata.classes);
  const frameSize = JSON.parse(metadata.frame_size);

  async function detect(file) {
    if (JSON.parse(metadata.bit_depth ?? "null") && (await isSixteenBitPng(file))) {
      throw new Error("A browser drops the low bits of a 16-bit image. Scale it to 8 bits first.");
    }
    let image = await decode(file, +metadata.channels, metadata.frame_bgr === "true");
    if (!frameSize.length) {
      image = fit(image, metadata);
    } else if (image.width !== frameSize[0] || image.height !== frameSize[1]) {
      throw new Error(`This detector takes ${frameSize.join("x")} frames.`);
    }
    const shape = [1, image.height, image.width, image.channels];
    const outputs = await session.run({ image: new ort.Tensor("uint8", Uint8Array.from(image.data), shape) });
    const first = (name) => Number(outputs[name].data[0]);
    return {
      className: classes[first("label")],
      score: first("score"),
      pValue: first("p_value"),
      isOod: Boolean(first("is_ood")),
    };
  }
  return { detect };
}
