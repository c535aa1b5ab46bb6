"""Options that several commands share. Those that belong together form a group: see `groups.py`."""
