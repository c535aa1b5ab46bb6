"""For each kind of device, its runtime and its Lt library, behind the protocols in `protocols`."""
