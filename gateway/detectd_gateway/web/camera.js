// The live camera.

import { $, element } from "./dom.js";

const video = $("live");

export const isLive = () => Boolean(video.srcObject);

export async function startCamera() {
  const wish = { facingMode: "environment", width: { ideal: 1280 } };
  const stream = await navigator.mediaDevices.getUserMedia({ video: wish });
  stopCamera();
  video.srcObject = stream;
  showState();
  await video.play();
}

export function stopCamera() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  showState();
}

export async function snapshot() {
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.9));
  return new File([blob], "camera.jpg", { type: blob.type });
}

function showState() {
  video.hidden = !isLive();
  $("camera").textContent = isLive() ? "Stop camera" : "Camera";
  // A screen reader would otherwise announce every frame.
  $("status").ariaLive = isLive() ? "off" : "polite";
}
