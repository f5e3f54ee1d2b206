// The images that wait to go with the next message. They are read here, and leave only inside the request.
import { element } from "./text.js";

const TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const tray = document.getElementById("attached");
const mostBytes = Number(tray.dataset.imageBytes);

export const attached = () => [...tray.querySelectorAll("img")].map((image) => ({ name: image.alt, url: image.src }));
export const thumbnail = ({ name, url }) => Object.assign(element("img", "thumbnail"), { alt: name, src: url });

function changed() {
  tray.hidden = !tray.children.length;
  tray.dispatchEvent(new Event("change"));
}

export function attach(image) {
  const remove = Object.assign(element("button", "button small", "×"), { type: "button", ariaLabel: `Remove ${image.name}` });
  const item = tray.appendChild(element("li"));
  item.append(thumbnail(image), remove);
  remove.addEventListener("click", () => {
    item.remove();
    changed();
    document.getElementById("prompt").focus();
  });
  changed();
}

export function take() {
  const images = attached();
  tray.replaceChildren();
  changed();
  return images;
}

const loaded = (source, start) =>
  new Promise((onload, onerror) => {
    Object.assign(source, { onload, onerror });
    start();
  });

// Attaches a file. Returns why it could not, if so.
export async function add(file) {
  if (!TYPES.includes(file.type)) return `“${file.name}” is not a PNG, JPEG, WebP or GIF image.`;
  if (file.size > mostBytes) return `“${file.name}” is over ${mostBytes / 2 ** 20} MiB. Choose a smaller image.`;
  const [reader, image] = [new FileReader(), new Image()];
  try {
    await loaded(reader, () => reader.readAsDataURL(file));
    await loaded(image, () => (image.src = reader.result)); // a file's type comes only from its name
  } catch {
    return `“${file.name}” cannot be read as an image.`;
  }
  attach({ name: file.name, url: reader.result });
  return "";
}

// For the request as code, which reads its images from files: a copy of the body that names them, and a link to save each.
export function asFiles(body) {
  const links = [];
  const named = JSON.stringify(body, (key, value) => {
    if (key !== "image_url") return value;
    const name = `image-${links.length + 1}.${value.url.slice("data:image/".length, value.url.indexOf(";"))}`;
    links.push(Object.assign(element("a", "", name), { href: value.url, download: name }));
    return { url: name };
  });
  return [JSON.parse(named), links];
}
