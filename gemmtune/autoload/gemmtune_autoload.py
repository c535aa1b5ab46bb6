"""The entry point that PyTorch calls. Any Python may load it, also an old one or one without gemmtune."""

import logging
import os
import random
import sys


def on_import_of_torch() -> None:
    if os.environ.get("GEMMTUNE_RUN", "").lower() in ("", "0", "false", "no", "off"):
        return
    seeded = random.getstate()  # a library that we import draws numbers, which are the program's
    try:
        from gemmtune.integrations.torch.installation import install_from_variables

        install_from_variables()
    except Exception as error:  # PyTorch would fail its own import
        advice = "; install gemmtune there" if isinstance(error, ImportError) else ""
        logging.getLogger("gemmtune.client").warning(
            "gemmtune: %s runs untuned (%s)%s", sys.executable, error, advice
        )
    random.setstate(seeded)
