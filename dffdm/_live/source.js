// Puts the camera or a clip in the video element.

import { describeCameraError, describeClipError } from "./errors.js";

export class Source {
  #video;
  #handlers;
  #clip = null;
  #generation = 0; // of the source, so that stale asynchronous results are dropped
  #hasSeeked = false;
  #isLooping = false;

  /** `handlers` has onFrame, onDiscontinuity and onChange(message). */
  constructor(video, handlers) {
    this.#video = video;
    this.#handlers = handlers;
    video.onerror = () => this.#handleError();
    video.onloadeddata = () => video.videoWidth || this.#handleError();
    // A loop keeps the ids. With the loop attribute, it would be indistinguishable from a seek to 0.
    video.onpause = () => {
      this.#isLooping = video.ended;
      if (video.ended) video.play().catch(() => {}); // it is rejected if the source changes first
    };
    video.onseeking = () => {
      this.#hasSeeked = !this.#isLooping;
      this.#isLooping = false;
      if (this.#hasSeeked) handlers.onDiscontinuity();
    };
    video.onseeked = handlers.onFrame;
    video.onplay = () => (this.#hasSeeked = false);
    const onFrame = () => {
      video.requestVideoFrameCallback(onFrame);
      if (this.#hasSeeked && video.paused) handlers.onDiscontinuity(); // "seeked" may come before its frame
      else this.#hasSeeked = false;
      handlers.onFrame();
    };
    video.requestVideoFrameCallback(onFrame);
  }

  /** "camera", "clip" or "none". */
  get kind() {
    return this.#video.srcObject ? "camera" : this.#clip ? "clip" : "none";
  }

  /** Whatever is playing stays until the camera has started. */
  async useCamera() {
    const generation = ++this.#generation;
    this.#handlers.onChange("Waiting for the camera…");
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "user" } });
      if (generation !== this.#generation) return release(stream);
      this.#reset();
      this.#video.srcObject = stream;
      stream.getTracks()[0].onended = () => this.stop("The camera has stopped.");
      this.#handlers.onChange("");
    } catch (error) {
      if (generation === this.#generation) this.#handlers.onChange(describeCameraError(error));
    }
  }

  /** `clip` is a File, or an address on the server. */
  useClip(clip) {
    this.#reset();
    this.#clip = clip;
    this.#video.src = clip instanceof File ? URL.createObjectURL(clip) : clip;
    this.#video.controls = true;
    this.#handlers.onChange("");
  }

  stop(message) {
    this.#reset();
    this.#handlers.onChange(message);
  }

  #reset() {
    const video = this.#video;
    this.#generation += 1;
    release(video.srcObject);
    URL.revokeObjectURL(video.src);
    this.#clip = video.srcObject = null;
    video.controls = false;
    video.removeAttribute("src");
    video.load();
    this.#handlers.onDiscontinuity();
  }

  async #handleError() {
    const clip = this.#clip;
    this.stop(clip ? "" : "The camera has stopped.");
    const generation = this.#generation;
    const reason = clip && (await describeClipError(clip));
    if (reason && generation === this.#generation) this.#handlers.onChange(reason);
  }
}

function release(stream) {
  stream?.getTracks().forEach((track) => track.stop());
}
