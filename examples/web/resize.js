// Fit an image of any size by the recipe in the detector's metadata, as oodgate does with Pillow.
// A canvas resizes differently, which the detector would notice. An app with one frame size needs
// none of this: calibrate with --frame-size.

const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0);
const FILTERS = { bilinear: [1, (x) => Math.max(0, 1 - x)], bicubic: [2, cubic] };
const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// The scaled size, and the offset of the network's window in it.
function place(image, width, height, resize, fraction) {
  if (resize === "stretch") return [width, height, 0, 0];
  const wider = image.width * height >= image.height * width;
  if (resize === "letterbox") {
    const scale = wider ? width / image.width : height / image.height;
    const [w, h] = [image.width, image.height].map((side) => Math.max(1, roundToEven(side * scale)));
    return [w, h, -Math.floor((width - w) / 2), -Math.floor((height - h) / 2)];
  }
  const short = Math.floor((wider ? height : width) / fraction);
  const w = wider ? Math.max(width, Math.floor((short * image.width) / image.height)) : short;
  const h = wider ? short : Math.max(height, Math.floor((short * image.height) / image.width));
  return [w, h, roundToEven((w - width) / 2), roundToEven((h - height) / 2)];
}

// The source columns that make up scaled column `at`, with their weights.
function taps(at, length, scaled, interpolation) {
  const centre = ((at + 0.5) * length) / scaled;
  if (interpolation === "nearest") return [[Math.floor(centre), 1]];
  const [support, filter] = FILTERS[interpolation];
  const stretch = Math.max(1, length / scaled);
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
function pass({ data, width, height, channels }, scaled, offset, size, interpolation) {
  const result = new Uint8ClampedArray(size * height * channels);
  for (let x = Math.max(0, -offset); x < Math.min(size, scaled - offset); x++) {
    const weights = taps(x + offset, width, scaled, interpolation);
    for (let y = 0; y < height; y++) {
      for (let c = 0; c < channels; c++) {
        let sum = 0;
        for (const [i, weight] of weights) sum += weight * data[(y * width + i) * channels + c];
        result[(x * height + y) * channels + c] = Math.round(sum);
      }
    }
  }
  return { data: result, width: height, height: size, channels };
}

export function fit(image, { width, height, resize, crop_fraction, interpolation }) {
  if (image.width === +width && image.height === +height) return image;
  const [w, h, left, top] = place(image, +width, +height, resize, +crop_fraction);
  return pass(pass(image, w, left, +width, interpolation), h, top, +height, interpolation);
}
