-- What each recipient has received. See `notifications.delivery_log`.
CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY,
    recipient TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('day', 'episode', 'episodes_until')),
    day TEXT NOT NULL,
    episode TEXT -- The JSON of a `DeliveredAlert`, if `kind` is 'episode'.
);
