// Serializes a video element's current frame for the server.

const MAX_SIZE = 960;
const HEADER_BYTES = 16;

const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });

/** Null without a frame. A camera frame is mirrored as displayed, so that results are in screen coordinates. */
export function packFrame(video) {
  if (!video.videoWidth || video.seeking || video.readyState < video.HAVE_CURRENT_DATA) return null;
  const scale = Math.min(1, MAX_SIZE / Math.max(video.videoWidth, video.videoHeight));
  const [width, height] = [video.videoWidth, video.videoHeight].map((side) => Math.ceil(side * scale));
  if (context.canvas.width !== width || context.canvas.height !== height) {
    Object.assign(context.canvas, { width, height });
  }
  context.reset();
  if (video.srcObject) context.setTransform(-1, 0, 0, 1, width, 0);
  context.drawImage(video, 0, 0, width, height);
  const message = new Uint8Array(HEADER_BYTES + 4 * width * height);
  const header = new DataView(message.buffer);
  const time = video.srcObject ? Date.now() / 1000 : video.currentTime; // a suspend must end a camera's tracks
  header.setUint32(0, width, true);
  header.setUint32(4, height, true);
  header.setFloat64(8, time, true);
  message.set(context.getImageData(0, 0, width, height).data, HEADER_BYTES);
  return message;
}
