// Fit an image of any size by the recipe in the detector's metadata, as oodgate does with Pillow.
// A canvas resizes differently, which the detector would notice. An app with one frame size needs
// none of this: calibrate with --frame-size.

const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0);
const linear = (x) => Math.max(0, 1 - x);
const FILTERS = { bilinear: [1, linear], opencv: [1, linear], bicubic: [2, cubic] };
const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));
const centred = (scaled, side) => (scaled >= side ? roundToEven((scaled - side) / 2) : -Math.floor((side - scaled) / 2));

// The scaled size, and the offset of the network's window in it.
function place(image, width, height, resize, fraction) {
  const wider = image.width * height >= image.height * width;
  let [w, h] = [width, height].map((side) => Math.max(1, Math.floor(side / fraction)));
  if (resize === "letterbox") {
    const scale = wider ? width / image.width : height / image.height;
    [w, h] = [image.width, image.height].map((side) => Math.max(1, roundToEven(side * scale)));
  } else if (resize === "crop" && wider) {
    w = Math.max(Math.min(w, width), Math.floor((h * image.width) / image.height));
  } else if (resize === "crop") {
    h = Math.max(Math.min(h, height), Math.floor((w * image.height) / image.width));
  }
  return [w, h, centred(w, width), centred(h, height)];
}

// The source columns that make up scaled column `at`, with their weights.
function taps(at, length, scaled, interpolation) {
  const centre = ((at + 0.5) * length) / scaled;
  if (interpolation === "nearest") return [[Math.floor(centre), 1]];
  const [support, filter] = FILTERS[interpolation];
  // OpenCV reads the two nearest columns however far it shrinks.
  const stretch = interpolation === "opencv" ? 1 : Math.max(1, length / scaled);
  const found = [];
  const end = Math.min(length, centre + support * stretch);
  for (let i = Math.max(0, Math.floor(centre - support * stretch)); i < end; i++) {
    found.push([i, filter(Math.abs(i + 0.5 - centre) / stretch)]);
  }
  const total = found.reduce((sum, [, weight]) => sum + weight, 0);
  // Pillow keeps 22 bits of each weight, which decides how a sum near a half is rounded.
  return found.map(([i, weight]) => [i, Math.round((weight / total) * 2 ** 22) / 2 ** 22]);
}

// Scale the rows, keep `size` columns from `offset`, and transpose. Twice makes a resize.
function pass({ data, width, height, channels }, scaled, offset, size, interpolation, exact = false) {
  const result = new (exact ? Float32Array : Uint8ClampedArray)(size * height * channels);
  for (let x = Math.max(0, -offset); x < Math.min(size, scaled - offset); x++) {
    const weights = taps(x + offset, width, scaled, interpolation);
    for (let y = 0; y < height; y++) {
      for (let c = 0; c < channels; c++) {
        let sum = 0;
        for (const [i, weight] of weights) sum += weight * data[(y * width + i) * channels + c];
        result[(x * height + y) * channels + c] = exact ? sum : Math.round(sum + (interpolation === "opencv" ? 0.001 : 0));
      }
    }
  }
  return { data: result, width: height, height: size, channels };
}

export function fit(image, { width, height, resize, crop_fraction, interpolation }) {
  if (image.width === +width && image.height === +height) return image;
  const [w, h, left, top] = place(image, +width, +height, resize, +crop_fraction);
  // Pillow rounds after each pass, and OpenCV only at the end.
  const rows = pass(image, w, left, +width, interpolation, interpolation === "opencv");
  return pass(rows, h, top, +height, interpolation);
}
