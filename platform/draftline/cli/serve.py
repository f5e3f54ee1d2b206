import gc
from contextlib import ExitStack
from typing import Annotated

import typer

from draftline.cli import children, ports, single_gateway
from draftline.cli.options import DataDir, Host, Port

# Longer than a load balancer keeps an idle connection, so that it never reuses one that we are closing.
KEEP_ALIVE_SECONDS = 75


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    grace_seconds: Annotated[int, typer.Option(min=1, help="How long a stop waits for running requests.")] = 60,
    data_dir: DataDir = None,
) -> None:
    """Serve the API and the site."""
    import uvicorn
    from django.conf import settings
    from django.db import connection

    from draftline import startup
    from draftline.data_dir import remember_address

    with ExitStack() as stack:
        listener = stack.enter_context(ports.listen(host, port))
        startup.open_database()
        stack.enter_context(single_gateway.claim())
        remember_address(ports.local_url(host, port))
        connection.close()
        from draftline.asgi import Application

        config = uvicorn.Config(
            Application(),
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="on",
            ws="none",
            proxy_headers=bool(settings.TRUSTED_PROXIES),
            forwarded_allow_ips=settings.TRUSTED_PROXIES,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=grace_seconds,
        )
        if not children.is_child():
            print(f"Serving on {ports.local_url(host, port)}", flush=True)
        gc.freeze()  # all that start-up made is here to stay, and need not be scanned again and again
        uvicorn.Server(config).run([listener])
