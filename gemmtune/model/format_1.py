"""Every field and enum value that release 0.1 knows. Never edit this: whatever it lacks is a feature."""

_DTYPES = "f64|f32|f16|bf16|f8e4m3|f8e5m2|f8e4m3fnuz|f8e5m2fnuz|i8|i32"
_BACKENDS = "hipblaslt|cublaslt|cpu"

# By class: its fields, with the values of an enum after the `=`.
FIELDS = {
    "Problem": f"""
        m n k dtype={_DTYPES} a_type={_DTYPES} b_type={_DTYPES} c_type={_DTYPES} d_type={_DTYPES}
        compute_type=f64|f32|tf32|f16|i32 trans_a=N|T trans_b=N|T lda ldb ldc ldd
        batch batch_mode=strided|pointer_array stride_a stride_b stride_c stride_d alpha beta in_place
        alignment epilogue=none|bias|relu|relu_bias|gelu|gelu_bias bias_type={_DTYPES}
        scale_a=none|scalar|row scale_b=none|scalar|row reduction=default|precise|any
    """,
    "Solution": "index config name workspace_bytes lossy_reduction",
    "Config": "id tile split_k reduction swizzle custom stages inner_shape cluster",
    "Target": f"id backend={_BACKENDS} version revision build_digest arch device_name compute_units",
    "Settings": "budget_s exhaustive workspace_bytes verify",
    "Timing": "solution time_us samples_us",
    "Choice": "workspace_limit_bytes solution is_default time_us default_time_us spread error tolerance",
    "Rejection": """
        solution detail
        reason=unsupported|workspace|lossy_reduction|launch_failed|wrong_result|crashed|hung|quarantined
    """,
    "Result": """
        problem target solution is_default time_us default_time_us speedup verified candidates_timed tuning_s
        checking_s spread error tolerance alternatives runners_up default_solution screened_us rejections
        notes settings created_by created_at borrowed_from_n
    """,
    "StoredResult": "id current calls standing=active|quarantined|rolled_back reason decided_at ranked_at",
    "Guess": f"problem backend={_BACKENDS} solution source",
    "JobRequest": "problems settings priority force",
}
