// A reconnecting WebSocket with one frame in flight.

const TIMEOUT = 3000; // milliseconds
const RECONNECT_DELAY = 500;

export class Connection {
  #captureFrame;
  #handlers;
  #socket;
  #timer;
  #busy = true; // waiting for the settings or for a scene
  #sendCount = 0; // how many more times the current frame is sent
  #isStale = false; // the pending response is for a frame before a restart

  /** `captureFrame` returns a frame or null. `handlers` has onSettings, onScene, onTimeout, onResponse and onClose. */
  constructor(captureFrame, handlers) {
    this.#captureFrame = captureFrame;
    this.#handlers = handlers;
    this.#open();
  }

  notifyFrame(sendCount = 1) {
    this.#sendCount = Math.max(this.#sendCount, sendCount);
    this.#send();
  }

  /** Requests a new tracker after a discontinuity. */
  restart() {
    this.#isStale = true;
    this.sendCommand("restart");
  }

  sendCommand(text) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(text);
  }

  #open() {
    this.#socket = new WebSocket(`ws://${location.host}/frames`);
    this.#socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    this.#socket.onclose = () => {
      clearTimeout(this.#timer);
      this.#busy = true;
      this.#handlers.onClose();
      setTimeout(() => this.#open(), RECONNECT_DELAY);
    };
    this.#startTimeout();
  }

  /** A timeout does not close the connection: the server may be compiling for a GPU. */
  #startTimeout() {
    this.#busy = true;
    this.#timer = setTimeout(this.#handlers.onTimeout, TIMEOUT);
  }

  #receive({ settings, scene }) {
    clearTimeout(this.#timer);
    this.#handlers.onResponse();
    if (settings) {
      this.#handlers.onSettings(settings);
      this.#sendCount = 1; // the new tracker has not seen the frame of a paused clip
    } else if (!this.#isStale) this.#handlers.onScene(scene);
    this.#busy = false;
    this.#send();
  }

  #send() {
    const frame = !this.#busy && this.#sendCount > 0 && this.#captureFrame();
    if (!frame) return;
    this.#sendCount -= 1;
    this.#isStale = false;
    this.#socket.send(frame);
    this.#startTimeout();
  }
}
