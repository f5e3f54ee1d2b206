"""`draftline admin`'s commands for pools."""

import getpass
import os
import sys
from typing import Annotated, Any

import typer

from draftline.core import links
from draftline.core.commands import Given, Result, command, table
from draftline.core.errors import DraftlineError
from draftline.core.rest.shapes import shape_of
from draftline.fleet import lookups, overview
from draftline.fleet.models import Pool
from draftline.fleet.pools import join_tokens, pools, worker_keys
from draftline.fleet.pools.api import PoolOut
from draftline.fleet.pools.pools import POOL_SETTINGS
from draftline_billing.money import format_usd

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="POOL")]
NewOrOldPool = Annotated[str, typer.Option("--pool", help="The pool, which is created if it is new.")]
OnlyPool = Annotated[str | None, typer.Option("--pool", help="Only this pool's.")]
TokenVariable = Annotated[
    str | None, typer.Option(metavar="VARIABLE", help="Take the join token from the environment, and print none.")
]


@command(app, POOL_SETTINGS)
def add_pool(settings: Given, name: Name, token_from_env: TokenVariable = None) -> Result:
    """Create a pool and print its join token, or update it. What is left out stays as it is."""
    pool, is_new, made_token = pools.set_up(name, None, token=_token_in(token_from_env), **settings)
    facts = {"pool": name, "created": is_new, **_settings_of(pool)}
    text = f"{'Created' if is_new else 'Updated'} the pool {name}."
    return _with_token(facts, text, made_token)


@command(app, POOL_SETTINGS)
def set_pool(settings: Given, name: Name) -> Result:
    """Change a pool's settings, and show them all. What is left out stays as it is."""
    pool = lookups.find_pool(name)
    POOL_SETTINGS.run(None, pool, **settings)
    facts = _settings_of(pool)
    shown = facts | {"gpu_hour_cost": format_usd(pool.gpu_hour_cost_nanos)}
    lines = (f"{field.replace('_', ' ')}: {_setting_text(value)}" for field, value in shown.items())
    return Result({"pool": pool.name, **facts}, "\n".join([f"The pool {pool.name}", *lines]))


@command(app)
def rotate_token(name: Name, token_from_env: TokenVariable = None) -> Result:
    """Give a pool a new join token. The old one stops working, and workers that have joined stay."""
    given = _token_in(token_from_env)
    token = join_tokens.rotate(lookups.find_pool(name), None, given)
    text = f"The pool {name} has a new join token. Workers that have joined stay."
    return _with_token({"pool": name}, text, None if given else token)


@command(app)
def set_worker_key(
    name: Name,
    generate: Annotated[bool, typer.Option("--generate", help="Make a key, and print it once.")] = False,
    from_stdin: Annotated[bool, typer.Option("--from-stdin", help="Read the key from standard input.")] = False,
    from_env: Annotated[str | None, typer.Option(metavar="VARIABLE", help="Read it from the environment.")] = None,
    default: Annotated[bool, typer.Option("--default", help="Go back to DRAFTLINE_WORKER_API_KEY.")] = False,
    trust_workers: Annotated[
        bool, typer.Option("--trust-workers", help="With --default: send it to workers added by address too.")
    ] = False,
) -> Result:
    """Give a pool's workers a key of their own, or rotate it. No request fails meanwhile."""
    if generate + from_stdin + (from_env is not None) + default != 1:
        raise DraftlineError("Give one of --generate, --from-stdin, --from-env and --default.")

    pool, made = lookups.find_pool(name), None
    if generate:
        made = worker_keys.generate(pool, None)
    elif default:
        worker_keys.use_default(pool, None, trust_workers=trust_workers)
    else:
        worker_keys.give(pool, None, _key_from(from_env))
    text = f"The pool {pool} has {'the default' if default else 'its own'} worker key."
    if behind := pool.workers.exclude(sealed_former_key=None).count():
        text += (
            f" Workers still on their former key: {behind}. Those that joined change by themselves; give the new key "
            "to any that was added by address. list-workers shows who is left."
        )
    facts = {"pool": pool.name, "has_worker_key": not default, "on_former_key": behind, "key": made}
    return Result(facts, f"{text}\nThe key is shown this once:\n{made}" if made else text)


@command(app)
def list_pools() -> Result:
    """Show each pool's models, workers and present load."""
    listed = overview.of_pools(overview.pools())
    rows = [
        {
            "pool": each.pool.name,
            "kind": each.pool.kind,
            "models": ", ".join(each.models),
            "routing": each.routing_summary,
            "running": each.running,
            "queued": each.queued,
            "spare": each.spare,
            "backlog": each.backlog,
            "workers": each.workers_summary,
            "wanted": each.scaling_summary,
            "GPU-hour": format_usd(each.pool.gpu_hour_cost_nanos),
        }
        for each in listed
    ]
    text = table(rows) or "There are no pools. Make one with add-pool."
    return Result({"pools": PoolOut(listed, many=True).data}, text)


def _token_in(variable: str | None) -> str | None:
    return None if variable is None else _secret_in(variable, "--token-from-env", "join token")


def _key_from(variable: str | None) -> str:
    if variable is None:
        return getpass.getpass("Key: ") if sys.stdin.isatty() else sys.stdin.buffer.read(4096).decode(errors="replace")
    return _secret_in(variable, "--from-env", "key")


def _secret_in(variable: str, flag: str, kind: str) -> str:
    if secret := os.environ.get(variable, "").strip():
        return secret
    # Its name is not repeated, as it may be the secret itself.
    raise DraftlineError(f"The variable that {flag} names is empty or not set. Put the {kind} in it.")


def _with_token(facts: dict[str, Any], sentence: str, token: str | None) -> Result:
    command = token and join_tokens.join_command(links.absolute(""), token)
    if token:
        sentence += (
            f"\nIts token is shown this once. Start each worker so:\n{command}\n"
            "WORKER_KEY is the pool's own worker key, or else the control plane's DRAFTLINE_WORKER_API_KEY. "
            "`draftline worker --list-presets` shows each PRESET. --join takes the gateway's address on the private "
            "network, not the public one."
        )
    return Result({**facts, "token": token, "command": command}, sentence)


def _settings_of(pool: Pool) -> dict[str, Any]:
    return dict(shape_of(POOL_SETTINGS)(pool).data)


def _setting_text(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case dict() if value:
            return ",".join(f"{name}={each}" for name, each in value.items())
        case list() if value:
            return ",".join(value)
    return str(value) if value or value == 0 else "not set"
