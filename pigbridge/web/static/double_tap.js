// A form's response can load between the two taps of a double tap. The second must not hit that page's Undo or links.
const DOUBLE_TAP_INTERVAL_MS = 700;
const remainingMs = Number(sessionStorage.submittedAtMs) + DOUBLE_TAP_INTERVAL_MS - Date.now();
if (remainingMs > 0 && remainingMs <= DOUBLE_TAP_INTERVAL_MS) {
  document.body.style.pointerEvents = "none";
  setTimeout(() => { document.body.style.pointerEvents = ""; }, remainingMs);
}
document.addEventListener("submit", () => { sessionStorage.submittedAtMs = Date.now(); });
