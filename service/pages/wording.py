"""The names of the forms' fields, and other layers' sentences put in those names."""

import re

FIELDS = {
    "allow_unconfirmed": "Allow unconfirmed rows",
    "budget_s": "Seconds a problem",
    "dtype": "Type",
    "ep": "Expert-parallel size",
    "family": "Layer",
    "first": "First target",
    "groups": "Groups (experts)",
    "head_tokens": "LM head's tokens",
    "history_days": "Older than, in days",
    "is_default": "Outcome",
    "label": "Label",
    "limit": "Rows a page",
    "min_speedup": "Min. speed-up",
    "n": "n (tokens)",
    "providers": "Providers",
    "scales": "Scales (fp8)",
    "search": "Device, version or id",
    "second": "Second target",
    "shapes": "Shapes, as MxNxK",
    "source": "From the old target",
    "table": "A table's M and N",
    "target": "Target",
    "tokens": "Token counts",
    "tp": "Tensor-parallel size",
    "trans": "Transposes",
}
# The job form's fields that are also fields of `ReadOptions`, and options of the commands.
READING_FIELDS = ("dtype", "trans", "groups", "scales", "tokens", "head_tokens", "tp", "ep", "table")


def _quoted(field: str) -> str:
    return f"“{FIELDS[field]}”"


# The other layers write for the command line and the API. These are applied in order.
REWORDINGS = {
    r"choose with --table aiter (.*)--table gradlib (.*)--table blas": (
        rf"set {_quoted('table')} to AITER \1gradlib \2BLAS"
    ),
    r"with --allow-unconfirmed \(.*\)": f"by ticking {_quoted('allow_unconfirmed')}",
    r"give (a TunableOp results file.*) with --like or --merge": r"choose \1",
    r", which --like takes,": "",
    r"To be sure, pass a cache that MIGraphX wrote with --like": "To be sure, export on the command line",
    r" \(--overwrite drops it\)": "",
    r"tune again without --workspace": "tune again with no limit on the workspace",
    r"give one with --label to .*": f"give one as {_quoted('label')} when you submit a job",
    r"the old target \(--from\)": _quoted("source"),
    r"give one from (`gemmtune token create`) as --token.*": (
        r"reload this page, and give one from \1 as the password, with any user name"
    ),
    r"Not Found; /docs lists.*": "There is no page at this address.",
    r"Method Not Allowed; /docs lists.*": "This address only takes a form. Go back, and use its button.",
    **{rf"--{field.replace('_', '-')}\b(?![-=])": _quoted(field) for field in READING_FIELDS},
}


def reworded(sentence: str) -> str:
    for pattern, words in REWORDINGS.items():
        sentence = re.sub(pattern, words, sentence)
    return sentence
