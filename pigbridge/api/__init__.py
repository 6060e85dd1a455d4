"""The entry points: `run`, `report`, `export`, `status`, `forget`, `Bridge`, the farm runner and the demo."""
