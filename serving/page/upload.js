import { $ } from "./elements.js";
import { hideResult, showResult } from "./result.js";

const ADVICE = {
  0: "The server cannot be reached, or it ended the connection.",
  401: "The API key is missing or wrong.",
  413: "The video is too large for this server",
  422: "The file could not be captioned",
  429: "The server is busy",
  503: "The server is not ready",
};
const FILE_IS_AT_FAULT = [413, 422];

let file, request, limitMb = Infinity;

function send(method, url, body, onload) {
  const sent = new XMLHttpRequest();
  sent.open(method, url);
  sent.responseType = "json";
  if ($("key").validity.valid) sent.setRequestHeader("Authorization", `Bearer ${$("key").value.trim()}`);
  sent.onload = sent.onerror = () => onload(sent.status, sent.response);
  if (body) {
    sent.upload.onprogress = (event) => report(`Uploading ${file.name}`, event.loaded / event.total);
    sent.upload.onload = () => report(`Captioning ${file.name}`, NaN);
  }
  sent.send(body);
  return sent;
}

// `share` is NaN for work of unknown length, and absent for none.
function report(message, share) {
  $("status").textContent = message;
  $("progress").hidden = share === undefined;
  if (share >= 0) $("progress").value = share;
  else $("progress").removeAttribute("value");
}

function fail(status, cause) {
  const advice = ADVICE[status] ?? `The server answered with status ${status}`;
  const message = advice.endsWith(".") ? advice : `${advice}${cause ? `: ${cause}` : ""}.`;
  report("");
  $("failure").hidden = false;
  $("error").textContent = file ? `${file.name}: ${message}` : message;
  $("retry").hidden = !file || status === 401 || FILE_IS_AT_FAULT.includes(status);
  if (status === 401) askForKey();
}

function askForKey() {
  $("key-form").hidden = false;
  $("key").select();
}

function connect() {
  send("GET", "v1/status", null, (status, reply) => {
    if (status === 401 && !$("key").value) return askForKey();
    if (status !== 200) return fail(status, reply?.error);
    limitMb = reply.settings.max_upload_mb;
    $("limits").textContent = `Up to ${limitMb} MB and ${+(reply.settings.max_duration_s / 60).toFixed(1)} minutes`;
    $("model").textContent = `model ${reply.model}`;
    if (!$("key-form").hidden) {
      $("key-form").hidden = $("failure").hidden = true;
      $("file").focus();
      upload(file);
    }
  });
}

function upload(chosen) {
  if (!chosen) return;
  file = chosen;
  request?.abort();
  hideResult();
  $("failure").hidden = true;
  if (!$("key-form").hidden) return fail(401);
  if (file.size > limitMb * 1e6) return fail(413, `the limit is ${limitMb} MB`);
  const form = new FormData();
  form.append("video", file, "video");
  report(`Uploading ${file.name}`, 0);
  request = send("POST", "v1/captions?segments=true&saliency=true", form, (status, reply) => {
    if (status !== 200 || !reply) return fail(status, reply?.error);
    report(`Captioned in ${reply.seconds.total.toFixed(1)} s`);
    $("model").textContent = `model ${reply.model}`;
    showResult(file, reply);
  });
}

$("file").onchange = () => {
  upload($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
$("retry").onclick = () => upload(file);
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  connect();
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", type === "dragover");
    if (type === "drop") upload(event.dataTransfer.files[0]);
  });
}
connect();
