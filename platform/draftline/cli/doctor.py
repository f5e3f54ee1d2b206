from dataclasses import asdict

import typer

from draftline.cli.options import DataDir, Json
from draftline.cli.output import report
from draftline.core import startup


def doctor(data_dir: DataDir = None, as_json: Json = False) -> None:
    """Check a deployment, and name each remedy. Run it with the gateway's settings. Exits 1 if a check fails."""
    startup.borrow_worker_key()
    startup.set_up_django()
    from draftline.doctor import examination

    findings, lines = examination.run(), []
    width, failed = max(len(each.name) for each in findings), sum(each.state == "failed" for each in findings)
    for each in findings:
        lines.append(f"{each.state.upper() if each.remedy else each.state:6}  {each.name:{width}}  {each.found}")
        if each.remedy:
            lines.append(f"{'':{width + 8}}  {each.remedy}")
    lines.append(f"\n{failed} of {len(findings)} checks failed." if failed else "\nNo check failed.")
    report(as_json, {"ok": not failed, "checks": list(map(asdict, findings))}, "\n".join(lines))
    if failed:
        raise typer.Exit(1)
