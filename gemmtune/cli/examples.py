"""The examples at the end of each `--help`."""

_SERVER = "--server http://gemmtune.example:8000"

# By the words after `gemmtune`.
EXAMPLES = {
    "": (
        "run --record workload.jsonl -- python app.py",
        "plan workload.jsonl",
        "tune workload.jsonl",
        "bench -- python app.py",
    ),
    "run": ("run --record workload.jsonl -- python app.py", "tune workload.jsonl", "run -- python app.py"),
    "bench": (
        "bench -- python app.py",
        r"bench --metric '([\d.]+) tokens/s' --higher-is-better -- python app.py",
    ),
    "plan": (
        "plan config.json --tp 8 --tokens graph",
        f"plan hipblaslt.log --target mi300x {_SERVER}",
        "plan config.json --tokens 1,8 --traffic hipblaslt.log",
    ),
    "tune": (
        "tune workload.jsonl",
        "tune config.json --tp 8 --tokens graph --device all --label llama",
        "tune 6144x128x4096 --trans TN --dtype fp8 --scales row",
    ),
    "retune": ("retune", "retune --from t1-0b0d --total-budget 600"),
    "shapes": ("shapes config.json --tp 2 --tokens 1,64", "shapes hipblaslt.log.gz --json"),
    "list": ("list --sort -speedup --limit 20", "list --target h100 --dtype fp8 -n 64"),
    "show": ("show 6144x128x4096 --trans TN", "show 0a1b2c3d"),
    "targets": ("targets", f"targets {_SERVER}"),
    "compare": ("compare h100 mi300x --label llama",),
    "report": ("report -o report.html --target h100",),
    "export": (
        "export --format tunableop -o tunableop_results0.csv",
        "export --format jsonl -o backup.jsonl",
    ),
    "import": ("import backup.jsonl", "import tunableop_results0.csv"),
    "verify": ("verify", f"verify --target mi300x {_SERVER}"),
    "doctor": ("doctor", f"doctor {_SERVER}"),
    "serve": ("serve", "serve --host 0.0.0.0 --no-worker --db postgresql://gemmtune@db.example/gemmtune"),
    "worker": (f"worker {_SERVER}",),
    "jobs": (f"jobs {_SERVER}", f"jobs submit workload.jsonl --wait {_SERVER}"),
    "jobs list": (f"jobs list --state running {_SERVER}",),
    "jobs submit": (f"jobs submit config.json --tokens graph --wait {_SERVER}",),
    "jobs retune": (f"jobs retune --from t1-0b0d --to t1-7c41 {_SERVER}",),
    "jobs watch": (f"jobs watch 3f9c2a71d04be856 {_SERVER}",),
    "jobs cancel": (f"jobs cancel 3f9c2a71d04be856 {_SERVER}",),
    "token": ("token create nodes --role worker", "token list"),
    "token create": ("token create nodes --role worker",),
    "token list": ("token list",),
    "token revoke": ("token revoke nodes",),
    "quarantine": ("quarantine 0a1b2c3d --reason 'NaNs in training'", "quarantine 0a1b2c3d --release"),
    "rollback": ("rollback 0a1b2c3d",),
    "prune": ("prune --label llama", "prune --target t1-0b0d"),
}


def epilog(command: str) -> str:
    # A paragraph that starts with \b is not wrapped.
    return "\n".join(["\b", "Examples:", *(f"  gemmtune {example}" for example in EXAMPLES[command])])
