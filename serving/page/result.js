import { $, button, clock, mark } from "./elements.js";

const HINT = "Choose a word to see where the model looked.";
const DARKEST = 0.85;
// A time at the very start of a frame can round to the frame before it.
const INTO_FRAME_S = 0.002;

const video = $("video");
let segments = [], urls = [], heatTime;

export function hideResult() {
  video.pause();
  $("result").hidden = true;
}

export function showResult(file, reply) {
  urls.splice(0).forEach(URL.revokeObjectURL);
  segments = reply.segments;
  $("name").textContent = file.name;
  $("caption").replaceChildren(...wordButtons(reply));
  $("shots").replaceChildren(...segments.map(shot));
  $("segments").replaceChildren(...segments.map(listItem));
  for (const [format, text] of Object.entries(reply.subtitles)) {
    $(format).href = urlOf(new Blob([text], { type: "text/plain" }));
    $(format).download = `${file.name.replace(/\.[^.]+$/, "")}.${format}`;
  }
  $("unplayable").hidden = true;
  video.src = urlOf(file);
  $("result").hidden = false;
  clearLook();
  follow(0);
}

function urlOf(blob) {
  urls.push(URL.createObjectURL(blob));
  return urls.at(-1);
}

function shot(segment) {
  const element = button(segment.caption, () => seek(segment.start));
  element.title = element.ariaLabel = `${clock(segment.start)} ${segment.caption}`;
  element.style.flexGrow = 1000 * (segment.end - segment.start);
  return element;
}

function listItem(segment) {
  const item = document.createElement("li"), words = document.createElement("p");
  words.className = "words";
  words.append(...wordButtons(segment));
  item.append(button(clock(segment.start), () => seek(segment.start)), words);
  return item;
}

function wordButtons({ saliency }) {
  return saliency.words.map((word, index) => button(word, (event) => look(event.target, saliency, index)));
}

function seek(seconds) {
  video.currentTime = seconds + INTO_FRAME_S;
  follow(seconds + INTO_FRAME_S);
}

function follow(seconds) {
  const index = Math.max(0, segments.findLastIndex((segment) => segment.start <= seconds));
  const list = $("segments"), item = list.children[index];
  if (item.ariaCurrent !== "true" && !list.matches(":focus-within")) {
    list.scrollTop = item.offsetTop - list.clientHeight / 2;
  }
  mark(list.children, "aria-current", item);
  mark($("shots").children, "aria-current", $("shots").children[index]);
  $("now").textContent = segments[index].caption;
  $("playhead").style.left = `${Math.min(100, (100 * seconds) / segments.at(-1).end)}%`;
}

function look(wordButton, saliency, word) {
  const shares = saliency.by_frame[word];
  const frames = saliency.times.map((time, frame) => {
    const element = button(clock(time), () => {
      mark(frames, "aria-pressed", element);
      video.pause();
      seek(time);
      heatTime = video.currentTime;
      paint(saliency.by_region?.[word][frame]);
    });
    element.ariaLabel = `Frame at ${clock(time)}, saliency ${Math.round(100 * shares[frame])}%`;
    element.style.setProperty("--share", `${4 + 96 * shares[frame]}%`);
    return element;
  });
  mark(document.querySelectorAll(".words button"), "aria-pressed", wordButton);
  const regions = saliency.by_region ? ", and brighter parts of the picture," : "";
  $("look-title").textContent = `Frames with taller bars${regions} mattered more for “${saliency.words[word]}”.`;
  $("frames").replaceChildren(...frames);
  frames[shares.indexOf(Math.max(...shares))].click();
}

function paint(regions) {
  const heat = $("heat");
  heat.hidden = !regions || !video.videoWidth;
  if (heat.hidden) return;
  const side = Math.sqrt(regions.length), grid = new OffscreenCanvas(side, side), shade = new ImageData(side, side);
  regions.forEach((share, region) => (shade.data[4 * region + 3] = 255 * DARKEST * (1 - share)));
  grid.getContext("2d").putImageData(shade, 0, 0);
  [heat.width, heat.height] = [video.videoWidth, video.videoHeight];
  heat.getContext("2d").drawImage(grid, 0, 0, heat.width, heat.height);
}

function clearLook() {
  $("heat").hidden = true;
  $("look-title").textContent = HINT;
  $("frames").replaceChildren();
  mark(document.querySelectorAll(".words button"), "aria-pressed", null);
}

video.ontimeupdate = () => {
  follow(video.currentTime);
  if (Math.abs(video.currentTime - heatTime) > 0.05) $("heat").hidden = true;
};
video.onerror = video.onloadedmetadata = () => ($("unplayable").hidden = video.videoWidth > 0);
document.addEventListener("keydown", (event) => event.key === "Escape" && clearLook());
