// Draws a scene's faces over the video.

const TARGET = "#ff9d4d";
const OTHER = "#4fdcc0";
const OUTLINE = "#ffffff90";
const CLOSED = "#ff5d7a";
const AXES = ["#ff6b6b", "#7dea7d", "#62b4ff"];
// Polylines in iBUG's 68 points: start, end (exclusive), and whether it is closed.
const FEATURES = [[0, 17], [17, 22], [22, 27], [27, 31], [31, 36], [48, 60, true], [60, 68, true]];
const EYES = [[36, 42, true], [42, 48, true]];
const NOSE_TIP = 30;

const canvas = document.getElementById("boxes");
const context = canvas.getContext("2d");
let lastScene = null;

new ResizeObserver(() => drawScene(lastScene)).observe(canvas); // a paused clip brings no new scene

/** Null clears it. */
export function drawScene(scene) {
  lastScene = scene;
  if (!scene) return context.reset();
  const scale = Math.min(canvas.clientWidth / scene.width, canvas.clientHeight / scene.height);
  canvas.width = scene.width * scale * devicePixelRatio; // this also clears it
  canvas.height = scene.height * scale * devicePixelRatio;
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: "600 14px system-ui, sans-serif", lineJoin: "round", lineCap: "round" });
  const scaled = (values) => values.map((value) => value * scale);
  for (const face of scene.faces) {
    const [box, color] = [scaled(face.box), face.id === scene.target ? TARGET : OTHER];
    const size = Math.max(box[2] - box[0], box[3] - box[1]);
    const points = (face.points ?? face.landmarks ?? []).map(scaled);
    if (face.points) drawOutline(points, face.eyes_open, size);
    drawDots(points, Math.min(2.5, size / (face.points ? 115 : 50)));
    if (face.pose) drawAxes(points[NOSE_TIP], face.pose, 0.33 * size);
    drawBox(box, face.id, color);
  }
  if (scene.held) {
    context.setLineDash([4, 8]);
    drawBox(scaled(scene.held.box), scene.held.id, TARGET);
  }
}

function drawLine(points, color, width, isLoop = false) {
  Object.assign(context, { strokeStyle: color, lineWidth: width });
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  if (isLoop) context.closePath();
  context.stroke();
}

function drawOutline(points, eyesOpen, size) {
  const width = Math.min(1.5, size / 160);
  for (const [first, end, isLoop] of FEATURES) drawLine(points.slice(first, end), OUTLINE, width, isLoop);
  EYES.forEach(([first, end, isLoop], side) => {
    const closed = eyesOpen[side] < 0.5;
    drawLine(points.slice(first, end), closed ? CLOSED : OUTLINE, closed ? 4 * width : width, isLoop);
  });
}

function drawDots(points, radius) {
  context.fillStyle = "#fff";
  for (const point of points) {
    context.beginPath();
    context.arc(...point, radius, 0, 2 * Math.PI);
    context.fill();
  }
}

/** The head's x, y and z axes. z is foreshortened, so it is drawn longer. */
function drawAxes([x, y], [yaw, pitch, roll], length) {
  const rotation = new DOMMatrix().rotate(pitch, 0, 0).rotate(0, -yaw, 0).rotate(0, 0, roll);
  [{ x: length }, { y: length }, { z: 2 * length }].forEach((axis, index) => {
    const end = rotation.transformPoint(axis);
    drawLine([[x, y], [x + end.x, y + end.y]], AXES[index], Math.min(3, length / 22));
  });
}

function drawBox([left, top, right, bottom], id, color) {
  Object.assign(context, { strokeStyle: color, fillStyle: color, lineWidth: 2 });
  context.beginPath();
  context.roundRect(left, top, right - left, bottom - top, Math.min(12, (right - left) / 8));
  context.stroke();
  const [tagLeft, tagTop] = top < 26 ? [left + 6, top + 6] : [left, top - 25];
  context.beginPath();
  context.roundRect(tagLeft, tagTop, context.measureText(`#${id}`).width + 14, 21, 6);
  context.fill();
  context.fillStyle = "#10141b";
  context.fillText(`#${id}`, tagLeft + 7, tagTop + 16);
}
