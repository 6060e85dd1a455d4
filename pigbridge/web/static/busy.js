// Reloads the page once the reports have been written, unless the user has started to fill in a form.
const POLL_INTERVAL_MS = 500;
const notice = document.getElementById("busy");
let hasUserInput = false;
document.addEventListener("input", () => { hasUserInput = true; });
document.addEventListener("submit", () => { hasUserInput = true; });

async function pollStatus() {
  const status = await fetch(notice.dataset.url).then(response => response.json()).catch(() => ({busy: true}));
  if (status.busy) setTimeout(pollStatus, POLL_INTERVAL_MS);
  else if (hasUserInput) notice.textContent = "The reports have been written. Reload the page to see them.";
  else location.reload();
}
pollStatus();
