// Animates the avatar. Left and right are the screen's, and x and y are from -1 to 1, rightward and downward.

// Exponential smoothing, in seconds. When looking, the eyes lead the head. When mirroring, lids follow a 0.1 s blink.
const LOOK_TIME_CONSTANTS = { eyeX: 0.04, eyeY: 0.04, default: 0.2 };
const MIRROR_TIME_CONSTANTS = { leftLid: 0.015, rightLid: 0.015, default: 0.04 };
const BLINK_PERIOD = 4.3;
const BLINK_DURATION = 0.16;
// The degrees at which a part has moved three quarters of its range.
const HEAD_ANGLE_SCALE = 35;
const EYE_ANGLE_SCALE = 20;
const MAX_ROLL = 40;
const NEUTRAL = {
  x: 0, y: 0, roll: 0, eyeX: 0, eyeY: 0, jaw: 0, innerBrows: 0,
  leftLid: 1, rightLid: 1, leftBrow: 0, rightBrow: 0, leftSmile: 0, rightSmile: 0,
};

const svg = document.getElementById("avatar");
const getPart = (id) => svg.getElementById(id);
const layers = svg.querySelectorAll("[data-depth]");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const normalize = (value, low, high) => clamp((value - low) / (high - low), 0, 1);
const state = { ...NEUTRAL };
let goal, timeConstants;
let lastDrawTime = 0;

export function lookAt([gazeX, gazeY], isPresent) {
  // Faces stay near the center, so small offsets are amplified.
  const [x, y] = [Math.tanh(2 * gazeX), Math.tanh(2 * gazeY)];
  const expression = isPresent ? { jaw: 0.45, leftSmile: 0.6, rightSmile: 0.6 } : { leftLid: 0.55, rightLid: 0.55 };
  goal = { ...NEUTRAL, ...expression, x, y, roll: 4 * x, eyeX: x, eyeY: y };
  timeConstants = LOOK_TIME_CONSTANTS;
}

/** Copies a face's pose, gaze and expression. */
export function mirror(face) {
  const [yaw, pitch, roll] = face.pose;
  const [gazeYaw, gazePitch] = face.eye_gaze ?? face.pose;
  goal = {
    ...NEUTRAL,
    ...(face.blendshapes ? convertBlendshapes(face.blendshapes) : convertOpenings(face)),
    x: Math.tanh(-yaw / HEAD_ANGLE_SCALE),
    y: 1.5 * Math.tanh(-pitch / HEAD_ANGLE_SCALE),
    roll: clamp(roll, -MAX_ROLL, MAX_ROLL),
    eyeX: Math.tanh((yaw - gazeYaw) / EYE_ANGLE_SCALE),
    eyeY: Math.tanh((pitch - gazePitch) / EYE_ANGLE_SCALE),
  };
  timeConstants = MIRROR_TIME_CONSTANTS;
}

function convertBlendshapes(weights) {
  const expression = { jaw: normalize(weights.jawOpen, 0.05, 0.6), innerBrows: weights.browInnerUp };
  // ARKit's sides are those of the person in the frame, who faces the viewer.
  for (const [side, suffix] of [["left", "Right"], ["right", "Left"]]) {
    const getWeight = (name) => weights[name + suffix];
    expression[`${side}Lid`] = 1 - normalize(getWeight("eyeBlink"), 0.1, 0.75) + 0.25 * getWeight("eyeWide");
    expression[`${side}Brow`] = getWeight("browOuterUp") - getWeight("browDown");
    expression[`${side}Smile`] = getWeight("mouthSmile") - getWeight("mouthFrown");
  }
  return expression;
}

/** For a landmark model without blendshapes. */
function convertOpenings(face) {
  const [leftLid, rightLid] = face.eyes_open.map((open) => normalize(open, 0.35, 0.75));
  return { leftLid, rightLid, jaw: face.mouth_open };
}

/** The upper lid moves further than the lower one, and they meet in a curve. */
function makeLidPath(open) {
  const [top, bottom] = [16 - 49 * open, 16 + 17 * open];
  return `M-23 0C-23 ${top} 23 ${top} 23 0C23 ${bottom} -23 ${bottom} -23 0Z`;
}

/** The left brow; the right one is its reflection. */
function makeBrowPath(outerRaise, innerRaise) {
  const outerY = 154 - 16 * outerRaise;
  const innerY = 150 - 12 * innerRaise - (outerRaise < 0 ? 22 : 6) * outerRaise;
  return `M128 ${outerY}Q143 ${(outerY + innerY) / 2 - 8} 160 ${innerY}`;
}

function makeLipPath(leftSmile, rightSmile) {
  const left = `${172 - 14 * leftSmile} ${273 - 20 * leftSmile}`;
  const right = `${228 + 14 * rightSmile} ${273 - 20 * rightSmile}`;
  return `M${left}Q182 ${279 + 9 * leftSmile} 200 266Q218 ${279 + 9 * rightSmile} ${right}`;
}

function draw(milliseconds) {
  const now = milliseconds / 1000;
  for (const key in state) {
    const gain = 1 - Math.exp((lastDrawTime - now) / (timeConstants[key] ?? timeConstants.default));
    state[key] += gain * (goal[key] - state[key]);
  }
  lastDrawTime = now;

  for (const layer of layers) {
    const depth = Number(layer.dataset.depth);
    const tilt = layer.id === "head" ? ` rotate(${state.roll} 200 260)` : "";
    layer.setAttribute("transform", `translate(${depth * state.x} ${0.55 * depth * state.y})${tilt}`);
  }
  const phase = (now % BLINK_PERIOD) / BLINK_DURATION;
  const idleBlink = timeConstants === LOOK_TIME_CONSTANTS && phase < 1 ? Math.abs(2 * phase - 1) : 1;
  for (const side of ["left", "right"]) {
    getPart(`${side}-lid`).setAttribute("d", makeLidPath(state[`${side}Lid`] * idleBlink));
    getPart(`${side}-brow`).setAttribute("d", makeBrowPath(state[`${side}Brow`], state.innerBrows));
  }
  getPart("pupil").setAttribute("transform", `translate(${11 * state.eyeX} ${9 * state.eyeY})`);
  getPart("lip").setAttribute("d", makeLipPath(state.leftSmile, state.rightSmile));
  getPart("jaw").setAttribute("transform", `matrix(1 0 0 ${state.jaw} 0 ${272 * (1 - state.jaw)})`);
  requestAnimationFrame(draw);
}

lookAt([0, 0], false);
requestAnimationFrame(draw);
