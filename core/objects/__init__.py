"""Turns events into batches of objects: selects them, matches them to offline ones and collects their particles."""
