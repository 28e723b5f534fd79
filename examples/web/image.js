// Decode an image as Pillow does: upright, without colour management, and with transparency over white.

// By EXIF orientation: where the stored x and y axes point in the upright image.
const TURNS = {
  1: [1, 0, 0, 1], 2: [-1, 0, 0, 1], 3: [-1, 0, 0, -1], 4: [1, 0, 0, -1],
  5: [0, 1, 1, 0], 6: [0, 1, -1, 0], 7: [0, -1, -1, 0], 8: [0, -1, 1, 0],
};
const ORIENTATION_TAG = 0x0112;

const text = (bytes, start, length = 4) => String.fromCharCode(...bytes.subarray(start, start + length));

function orientationIn(exif) {
  const tiff = text(exif, 0) === "Exif" ? exif.subarray(6) : exif;
  const view = new DataView(tiff.buffer, tiff.byteOffset, tiff.length);
  const little = text(tiff, 0, 2) === "II";
  const directory = view.getUint32(4, little);
  for (let i = 0; i < view.getUint16(directory, little); i++) {
    const entry = directory + 2 + 12 * i;
    if (view.getUint16(entry, little) === ORIENTATION_TAG) return view.getUint16(entry + 8, little);
  }
  return 1;
}

// Some browsers ignore a WebP's orientation. This reads it and erases it, so that none applies it too.
function takeWebpOrientation(bytes) {
  if (text(bytes, 0) !== "RIFF" || text(bytes, 8) !== "WEBP") return 1;
  const view = new DataView(bytes.buffer);
  for (let at = 12; at + 8 <= bytes.length; ) {
    const size = view.getUint32(at + 4, true);
    if (text(bytes, at) === "EXIF") {
      const exif = bytes.slice(at + 8, at + 8 + size);
      bytes.fill(0, at + 8, at + 8 + size);
      return orientationIn(exif);
    }
    at += 8 + size + (size % 2);
  }
  return 1;
}

export async function openImage(file) {
  let bytes, bitmap, turn;
  try {
    bytes = new Uint8Array(await file.arrayBuffer());
    turn = TURNS[takeWebpOrientation(bytes)] ?? TURNS[1];
    bitmap = await createImageBitmap(new Blob([bytes]), { colorSpaceConversion: "none" });
  } catch {
    throw new Error("This is no image that a browser can read. Choose a JPEG, PNG or WebP, or a detector, NAME.ood.onnx.");
  }
  const [width, height] = turn[0] ? [bitmap.width, bitmap.height] : [bitmap.height, bitmap.width];
  const canvas = new OffscreenCanvas(width, height);
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.setTransform(...turn, width / 2, height / 2);
  context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
  return { canvas, hasSixteenBits: text(bytes, 1, 3) === "PNG" && bytes[24] === 16 };
}

export function pixelsOf({ canvas }, channels, bgr) {
  const { width, height } = canvas;
  const rgba = canvas.getContext("2d").getImageData(0, 0, width, height).data;
  const data = new Uint8ClampedArray(width * height * channels);
  for (let i = 0; i < width * height; i++) {
    const [r, g, b] = [rgba[4 * i], rgba[4 * i + 1], rgba[4 * i + 2]];
    data.set(channels === 1 ? [0.299 * r + 0.587 * g + 0.114 * b] : bgr ? [b, g, r] : [r, g, b], i * channels);
  }
  return { data, width, height, channels };
}
