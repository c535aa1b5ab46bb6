"""Saying what a JSON file is, when it is neither a model's config nor a list of GEMMs."""

# Each kind by members of which it has at least one. The first kind that fits counts.
_MEMBERS = {
    "a tokenizer's config": "tokenizer_class added_tokens_decoder chat_template",
    "a tokenizer": "pre_tokenizer added_tokens",
    "a tokenizer's special tokens": "bos_token eos_token unk_token",
    "a preprocessor's config": "image_processor_type feature_extractor_type processor_class",
    "an adapter's config": "peft_type",
    "the index of a checkpoint": "weight_map",
    "a generation config": "_from_model_config do_sample max_new_tokens eos_token_id",
    "a quantization config": "quant_method quant_algo desc_act",
    "the state of a Transformers Trainer": "log_history",
    "a DeepSpeed config": "zero_optimization train_batch_size train_micro_batch_size_per_gpu",
    "an npm lock file": "lockfileVersion",
    "an npm package.json": "devDependencies peerDependencies dependencies",
    "a TypeScript config": "compilerOptions",
    "a Jupyter notebook": "nbformat",
    "an OpenAPI document": "openapi swagger",
    "rocprofv3's output, which has no operand sizes": "rocprofiler-sdk-tool",
}
_FILE_NAMES = {
    "package.json": "an npm package.json",
    "generation_config.json": "a generation config",
    "tokenizer_config.json": "a tokenizer's config",
    "vocab.json": "a tokenizer's vocabulary",
}


def refusal(document: object, file_name: str) -> str:
    members = document.keys() if isinstance(document, dict) else set()
    by_members = (kind for kind, names in _MEMBERS.items() if not members.isdisjoint(names.split()))
    kind = _FILE_NAMES.get(file_name) or next(by_members, None)
    what = f"this is {kind}, not" if kind else "this JSON is not"
    return (
        f"{what} a model's config.json, a profiler trace or a list of GEMMs "
        'such as [{"m": 4096, "n": 128, "k": 4096}] or {"shapes": [[4096, 128, 4096]]}'
    )
