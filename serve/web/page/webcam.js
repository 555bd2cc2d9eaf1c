// The visitor's own camera.

const MOST_WIDTH = 1920;
const REASONS = {
  NotAllowedError: "The browser was not allowed to use the webcam.",
  NotFoundError: "No webcam was found.",
  NotReadableError: "The webcam is in use by another program.",
};

export class Webcam {
  #video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  #canvas = document.createElement("canvas");

  /** It runs until `signal` aborts. `onEnded` is for one that is unplugged, or taken away. */
  async open(signal, onEnded) {
    if (!navigator.mediaDevices) throw new Error("Browsers allow a webcam on localhost and over HTTPS only.");
    const wanted = { video: { width: { ideal: 1280 }, facingMode: "environment" } };
    const stream = await navigator.mediaDevices.getUserMedia(wanted).catch(({ name }) => {
      throw new Error(REASONS[name] ?? "The webcam could not be started.");
    });
    const [track] = stream.getTracks();
    if (signal.aborted) return track.stop();
    signal.addEventListener("abort", () => track.stop());
    track.onended = onEnded;
    this.#video.srcObject = stream;
    await this.#video.play();
  }

  /** In base 64. */
  jpeg() {
    const { videoWidth, videoHeight } = this.#video;
    const scale = Math.min(1, MOST_WIDTH / videoWidth);
    Object.assign(this.#canvas, { width: videoWidth * scale, height: videoHeight * scale });
    this.#canvas.getContext("2d").drawImage(this.#video, 0, 0, this.#canvas.width, this.#canvas.height);
    return this.#canvas.toDataURL("image/jpeg", 0.9).split(",")[1];
  }
}
