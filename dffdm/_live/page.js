// Connects the source, the server and the views.

import { lookAt, mirror } from "./avatar.js";
import { Connection } from "./connection.js";
import { clearEvents, clearStats, showStats } from "./stats.js";
import { packFrame } from "./frames.js";
import { drawScene } from "./overlay.js";
import { Source } from "./source.js";

// The tracker debounces its target for 0.3 s, and counts a repeated frame as 1/30 s.
const POLICY_CHANGE_FRAMES = 12;

const element = (id) => document.getElementById(id);
const video = element("video");
const notices = { server: "", source: "" }; // the server's has priority
let settings = null; // the server's
let chosenPolicy = null;
let scene = null;

const connection = new Connection(() => packFrame(video), {
  onSettings(received) {
    settings = received;
    element("policy").value = chosenPolicy ?? settings.policy;
    if (chosenPolicy) connection.sendCommand(chosenPolicy);
    element("mirror").disabled = !settings.details;
    if (!settings.details) element("look").checked = true;
    clearEvents();
  },
  onScene: showScene,
  onResponse: () => setNotice({ server: "" }),
  onTimeout() {
    showScene(null);
    setNotice({ server: "The server is not responding. This page resumes when it does." });
  },
  onClose() {
    showScene(null);
    if (settings?.fixed_port) {
      return setNotice({ server: "The server has stopped. This page resumes when it runs again." });
    }
    // Whatever takes a free port next is some other program, which must get no frames.
    if (source.kind !== "none") source.stop("Use the camera, or open a video.");
    setNotice({ server: "The server has stopped. Run dffdm live again, and open the address that it prints." });
  },
});

const source = new Source(video, {
  onFrame: () => connection.notifyFrame(),
  onDiscontinuity() {
    connection.restart();
    showScene(null);
    clearEvents();
  },
  onChange(message) {
    element("stage").dataset.source = source.kind;
    element("use-camera").textContent = source.kind === "camera" ? "Turn the camera off" : "Use the camera";
    setNotice({ source: message });
  },
});

function setNotice(change) {
  Object.assign(notices, change);
  const text = notices.server || notices.source;
  if (element("notice").textContent !== text) element("notice").textContent = text; // or a screen reader repeats it
  element("dismiss").hidden = Boolean(notices.server) || source.kind === "none";
}

function dismissNotice() {
  if (source.kind !== "none") setNotice({ source: "" });
}

/** Null clears the views. */
function showScene(newest) {
  scene = newest;
  drawScene(scene);
  if (scene) showStats(scene, getVisibleTarget());
  else clearStats();
  updateAvatar();
}

const getVisibleTarget = () => scene?.faces.find((face) => face.id === scene.target);

function updateAvatar() {
  const face = getVisibleTarget() ?? scene?.held;
  if (element("mirror").checked && face?.pose) mirror(face);
  else lookAt(scene?.gaze ?? [0, 0], scene?.present);
}

function openFromHash() {
  if (location.hash) source.useClip(`video/${encodeURIComponent(location.hash.slice(1))}`);
  else source.useCamera();
}

element("use-camera").onclick = () => (source.kind === "camera" ? source.stop("The camera is off.") : source.useCamera());
element("use-file").onclick = () => element("file").click();
element("file").onchange = ({ target }) => {
  if (target.files.length) source.useClip(target.files[0]);
  target.value = "";
};
element("policy").onchange = ({ target }) => {
  chosenPolicy = target.value;
  connection.sendCommand(chosenPolicy);
  if (video.paused) connection.notifyFrame(POLICY_CHANGE_FRAMES);
};
element("avatar-mode").onchange = updateAvatar;
element("dismiss").onclick = dismissNotice;
onkeydown = ({ key }) => {
  if (key === "Escape") dismissNotice();
};
video.onresize = () => {
  if (video.videoWidth) element("stage").style.setProperty("--aspect-ratio", video.videoWidth / video.videoHeight);
};
onhashchange = openFromHash;
openFromHash();
