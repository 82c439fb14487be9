// Displays a scene's statistics, the target's details and the latest events.

const MAX_EVENTS = 3;
const TIMING_WINDOW = 0.5; // seconds

const element = (id) => document.getElementById(id);
let timing = null;

/** `face` is the target, if it is visible. */
export function showStats(scene, face) {
  element("presence").textContent = scene.faces.length ? "Present" : scene.present ? "Lost" : "Away";
  element("count").textContent = scene.faces.length;
  element("target").textContent = scene.target === null ? "–" : `#${scene.target}`;
  showDetails(face?.pose ? face : null);
  showTiming(scene.milliseconds);
  scene.events.forEach(logEvent);
}

export function clearStats() {
  timing = null;
  showDetails(null);
  for (const value of element("stats").querySelectorAll("dd")) value.textContent = "–";
}

export function clearEvents() {
  element("events").replaceChildren();
}

function showDetails(face) {
  ["yaw", "pitch", "roll"].forEach((id, index) => {
    const degrees = face?.pose[index];
    showBar(id, face && `${Math.round(degrees)}°`, degrees / (id === "yaw" ? -90 : 90)); // the bar goes the way the head does
  });
  ["left-eye", "right-eye"].forEach((id, index) => {
    const open = face?.eyes_open[index];
    showBar(id, face && (open < 0.5 ? "closed" : "open"), open);
  });
  showBar("mouth", face && `${Math.round(100 * face.mouth_open)}%`, face?.mouth_open);
  element("distance").textContent = face ? `${face.distance.toFixed(1)} m` : "–";
}

function showBar(id, text, fraction) {
  element(id).textContent = text ?? "–";
  element(id).style.setProperty("--fraction", fraction || 0);
}

function showTiming(milliseconds) {
  const now = performance.now() / 1000;
  if (timing) {
    timing.frames += 1;
    timing.milliseconds += milliseconds;
    if (now - timing.since < TIMING_WINDOW) return;
    milliseconds = timing.milliseconds / timing.frames;
    element("rate").textContent = (timing.frames / (now - timing.since)).toFixed(0);
  }
  element("frame-time").textContent = `${milliseconds.toFixed(2)} ms`;
  timing = { since: now, frames: 0, milliseconds: 0 };
}

function logEvent({ kind, id }) {
  const item = document.createElement("li");
  const targetText = id === null ? "Nobody to look at" : `Looking at #${id}`;
  item.textContent = `${new Date().toLocaleTimeString()} · ${kind === "target" ? targetText : `#${id} ${kind}`}`;
  element("events").prepend(item);
  element("events").children[MAX_EVENTS]?.remove();
}
