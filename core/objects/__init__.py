"""From the tables of events to batches of objects: selection, matching and clouds."""
