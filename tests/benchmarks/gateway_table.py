"""The gateway benchmark's report, for reading."""

ROWS = {
    "requests": "requests",
    "requests_a_second": "requests a second",
    "gateway_cpu_ms": "gateway CPU, ms a request",
    "gateway_cpu_ms_by_round": "  least and most in a round",
    "postgres_cpu_ms": "PostgreSQL CPU, ms a request",
    "redis_cpu_ms": "Redis CPU, ms a request",
    "latency_median_ms": "latency, median ms",
    "added_latency_median_ms": "  over direct",
    "latency_p99_ms": "latency, p99 ms",
    "added_latency_p99_ms": "  over direct",
    "first_byte_median_ms": "first byte, median ms",
    "added_first_byte_median_ms": "  over direct",
    "first_byte_p99_ms": "first byte, p99 ms",
    "added_first_byte_p99_ms": "  over direct",
    "reads_a_response": "client's reads a response",
    "commits_a_request": "commits a request",
    "transaction_ms": "a whole transaction, ms",
    "resident_mb": "resident MB",
}


def lines(report):
    yield "PostgreSQL: " + ", ".join(f"{name} {value}" for name, value in report["postgres"].items())
    yield f"A sync to disk takes {report['sync_ms']:.2f} ms. Requests are spread over {report['wallets']:,} wallets."
    yield f"LiteLLM: {report['litellm'] or 'not run, so its targets are not judged'}"
    for name, case in report["cases"].items():
        for concurrency, targets in case["concurrency"].items():
            yield ""
            yield _row(f"{name}, concurrency {concurrency}", targets)
            for figure, label in ROWS.items():
                yield _row(f"  {label}", [_cell(figures.get(figure)) for figures in targets.values()])
    yield ""
    for name, case in report["cases"].items():
        yield from (f"{name}: {comparison(each)}" for each in case["compared"])
        if "cpu_ratio" in case:
            yield f"{name}: {case['cpu_ratio']:.3f} of LiteLLM's CPU, against at most {case['cpu_ratio_target']:.3f}"
            yield f"  alone, {case['latency_ratio']:.2f} of its added latency, against {case['latency_ratio_target']}"
    yield from (f"FAILED {problem}" for problem in report["problems"])
    if not report["problems"]:
        yield f"Each of {report['draftline_requests']:,} requests was whole and charged once, and the audit passes."


def comparison(each):
    what = f"{each['target']} over {each['base']}, concurrency {each['concurrency']}, {ROWS[each['figure']]}"
    target = f", against at most {each['most_percent']}%" if each["is_judged"] else ""
    return f"{what}: {each['percent']:+.1f}% ± {each['error_percent']:.1f}{target}"


def _row(label, cells):
    return f"{label:<34}" + "".join(f"{cell:>15}" for cell in cells)


def _cell(value):
    if isinstance(value, list):
        return f"{min(value):.2f}-{max(value):.2f}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:,.2f}"
