// Error messages for the camera and for files.

const CAMERA_ERRORS = {
  NotFoundError: "No camera was found. Connect one, or open a video.",
  NotAllowedError: "The camera was not allowed. Allow it for this page, or open a video.",
  NotReadableError: "The camera would not start. Another program may be using it.",
};
const NON_VIDEO_TYPES = /^(text\/plain|audio\/|image\/(?!gif)|application\/(pdf|zip))/;
const NOT_TEXT = /[\0-\x08\ufffd]./s; // the last character may be incomplete
const SNIFF_BYTES = 1024;

export const describeCameraError = (error) => CAMERA_ERRORS[error.name] ?? `The camera is not available: ${error.message}`;

/** `clip` is a File, or a URL on the server. */
export async function describeClipError(clip) {
  const isLocal = clip instanceof File;
  try {
    const file = isLocal ? clip : await openRemoteFile(clip);
    if (!file.size) return "That file is empty.";
    const start = await (await file.slice(0, SNIFF_BYTES)).text();
    if (NON_VIDEO_TYPES.test(file.type) || !NOT_TEXT.test(start)) return "That file is not a video.";
    if (await isTruncatedMp4(file)) return "That file is truncated. Its recording or copy did not finish.";
    return "This browser cannot play that file. dffdm track reads more formats.";
  } catch {
    if (isLocal) return "That file cannot be read. It may have been moved or changed.";
    return "The server no longer has this video. Open the address that dffdm live printed last.";
  }
}

/** A File's size, type and slice(), by range requests. */
async function openRemoteFile(url) {
  const { ok, status, headers } = await fetch(url, { method: "HEAD" });
  if (!ok) throw new Error(`HTTP status ${status}`);
  const slice = async (start, end) => (await fetch(url, { headers: { Range: `bytes=${start}-${end - 1}` } })).blob();
  return { size: Number(headers.get("Content-Length")), type: headers.get("Content-Type"), slice };
}

/** Whether an MP4 or MOV file ends inside a top-level box, or has no index ("moov"). */
async function isTruncatedMp4(file) {
  let [offset, hasIndex] = [0, false];
  while (offset < file.size) {
    const header = new Uint8Array(16);
    header.set(new Uint8Array(await (await file.slice(offset, offset + header.length)).arrayBuffer()));
    const type = String.fromCharCode(...header.subarray(4, 8));
    if (offset === 0 && type !== "ftyp") return false;
    hasIndex ||= type === "moov";
    const view = new DataView(header.buffer);
    const size = view.getUint32(0) === 1 ? Number(view.getBigUint64(8)) : view.getUint32(0);
    offset = size ? offset + size : file.size; // a box of size 0 extends to the end of the file
  }
  return offset > file.size || !hasIndex;
}
