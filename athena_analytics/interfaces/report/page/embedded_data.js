// Reads the data that is embedded in the page.

export const settings = JSON.parse(document.getElementById("settings").textContent);

// Returns a Response with the content of the element `id`, which is gzip in base64.
export function decompressElement(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}
