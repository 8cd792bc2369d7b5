// Takes inputs: typed ones, and files from the picker, a drop or the clipboard.

/** Drops count anywhere on the page, since a near miss would make the browser open the file. */
export function onFile(zone, picker, receive) {
  const wanted = (transfer) => zone.offsetParent !== null && transfer.types.includes("Files");

  function take(event, transfer) {
    zone.classList.remove("active");
    if (!wanted(transfer) || !transfer.files.length) return;
    event.preventDefault();
    picker.value = "";
    receive(transfer.files[0]);
  }

  picker.addEventListener("change", () => {
    if (picker.files.length) receive(picker.files[0]);
  });
  document.addEventListener("paste", (event) => take(event, event.clipboardData));
  document.addEventListener("drop", (event) => take(event, event.dataTransfer));
  document.addEventListener("dragleave", () => zone.classList.remove("active"));
  document.addEventListener("dragover", (event) => {
    if (!wanted(event.dataTransfer)) return;
    event.preventDefault();
    zone.classList.add("active");
  });
}

export function readDataUri(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export function readTyped(kind, text) {
  if (kind !== "vector") return text;
  try {
    return JSON.parse(text);
  } catch {
    throw new Error("That is not JSON. Write the vector as an array, such as [0.1, -2, 3.5].");
  }
}
