// Calls digits.wasm, and turns pen strokes into the images that it was trained on. For browsers and Node.

const PAGE_BYTES = 65536;

/** From the bytes of digits.wasm, a function from 64 pixels to the probabilities of the ten digits. */
export async function loadModel(bytes) {
  const { exports } = (await WebAssembly.instantiate(bytes)).instance;
  // Fresh pages of the module's memory are the caller's to use, and are aligned as a workspace must be.
  const allocate = (count) => exports.memory.grow(Math.ceil(count / PAGE_BYTES)) * PAGE_BYTES;
  const workspace = allocate(Number(exports.digits_workspace_bytes(1n))); // an int64_t is a BigInt
  const input = allocate(4 * (64 + 10));
  const output = input + 4 * 64;

  return (image) => {
    new Float32Array(exports.memory.buffer, input, 64).set(image);
    const status = exports.digits_run(input, output, 1n, workspace);
    if (status !== 0) throw new Error(`digits_run returned ${status}`);
    return Array.from(new Float32Array(exports.memory.buffer, output, 10));
  };
}

// A training digit is a bitmap of 32 by 32, summed in squares of 4 by 4. It has the bitmap's whole height,
// at most about two thirds of its width, and a thick line. A drawing of any size is made to match.
const SIDE = 32;
const PEN_RADIUS = 3;
const HEIGHT = SIDE - 2 * PEN_RADIUS;
const MOST_WIDTH = 15;

/** The 64 pixels for some strokes, each a list of points [x, y]. */
export function imageOf(strokes) {
  const [[middleX, width], [middleY, height]] = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return [(least + most) / 2, Math.max(most - least, 1)];
  });
  const scaleY = HEIGHT / height;
  const scaleX = Math.min(scaleY, MOST_WIDTH / width);
  const segments = strokes.flatMap((stroke) => {
    const points = stroke.map(([x, y]) => [(x - middleX) * scaleX, (y - middleY) * scaleY]);
    return points.map((point, index) => [points[Math.max(index - 1, 0)], point]);
  });

  const image = new Array(64).fill(0);
  for (let row = 0; row < SIDE; row++) {
    for (let column = 0; column < SIDE; column++) {
      const centre = [column + 0.5 - SIDE / 2, row + 0.5 - SIDE / 2];
      if (segments.some((segment) => distance(centre, segment) <= PEN_RADIUS)) {
        image[8 * (row >> 2) + (column >> 2)] += 1 / 16;
      }
    }
  }
  return image;
}

function distance([x, y], [[x0, y0], [x1, y1]]) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const along = ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy || 1);
  const nearest = Math.min(Math.max(along, 0), 1);
  return Math.hypot(x - x0 - nearest * dx, y - y0 - nearest * dy);
}
